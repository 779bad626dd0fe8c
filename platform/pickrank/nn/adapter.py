"""The probabilistic adapter: a distribution around each frozen embedding."""

import json
import math
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from pickrank.errors import InputError, suggest
from pickrank.nn.gennorm import GenNorm, log_std_over_alpha

Parametrisation = Literal["softplus", "std"]
BETA_RANGE = (0.75, 4.0)
# A coordinate that is the same in every pair would drive its spread, and the loss, to -inf.
LOG_STD_RANGE = (math.log(1e-4), math.log(2.0))


class ProbabilisticAdapter(nn.Module):
    """An MLP that turns a frozen embedding into a probability distribution around it.

    Each coordinate gets a generalised Gaussian with location mu, scale alpha and shape beta. The
    wider the distribution, the more uncertain the embedding. The method is from Upadhyay et al.
    (2023), "ProbVLM: Probabilistic Adapter for Frozen Vision-Language Models".

    Args:
        input_dim: The size d of an embedding.
        hidden_dim: The width of each hidden layer.
        num_layers: The number of linear layers from input to output, the output heads included.
        dropout: The dropout rate after each hidden layer.
        parametrisation: How the heads' outputs become alpha and beta. With "softplus", each is the
            softplus of its head. With "std", which pickrank trains, `alpha_head` predicts the log
            standard deviation and beta stays within `BETA_RANGE`, so that spread and shape are
            learned apart.

    Raises:
        InputError: If the parametrisation is unknown.

    Example:
        >>> import torch
        >>> from pickrank import ProbabilisticAdapter
        >>> adapter = ProbabilisticAdapter(input_dim=4, hidden_dim=8)
        >>> embeddings = torch.eye(2, 4)
        >>> mu, alpha, beta = adapter(embeddings)
        >>> mu.shape, bool((alpha > 0).all())
        (torch.Size([2, 4]), True)
        >>> adapter.sample(embeddings, n_samples=10).shape
        (2, 10, 4)
    """

    def __init__(
        self,
        input_dim: int = 512,
        hidden_dim: int = 256,
        num_layers: int = 3,
        dropout: float = 0.1,
        *,
        parametrisation: Parametrisation = "softplus",
    ) -> None:
        super().__init__()
        known = ("softplus", "std")
        if parametrisation not in known:
            cure = suggest(parametrisation, known)
            raise InputError(f"unknown parametrisation {parametrisation!r}; {cure}")
        self.input_dim = input_dim
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.dropout = dropout
        self.parametrisation = parametrisation
        self.backbone = nn.Sequential()
        width = input_dim
        for _ in range(num_layers - 1):
            self.backbone.extend([nn.Linear(width, hidden_dim), nn.ReLU(), nn.Dropout(dropout)])
            width = hidden_dim
        self.mu_head = nn.Linear(width, input_dim)
        self.alpha_head = nn.Linear(width, input_dim)
        self.beta_head = nn.Linear(width, input_dim)

    def forward(self, embedding: Tensor) -> GenNorm:
        """Predicts the distribution around each embedding.

        Args:
            embedding: (..., d) embeddings.

        Returns:
            The named tuple (mu, alpha, beta) of location, scale and shape, each (..., d).
        """
        return self._distribution(embedding, self.backbone(embedding))

    def std(self, embedding: Tensor) -> Tensor:
        """Predicts the standard deviation of each coordinate.

        It equals `self(embedding).std`, but with the "std" parametrisation it takes half the work.

        Args:
            embedding: (..., d) embeddings.

        Returns:
            (..., d) standard deviations.
        """
        if self.parametrisation == "softplus":
            return self.forward(embedding).std
        log_std: Tensor = self.alpha_head(self.backbone(embedding))
        return log_std.clamp(*LOG_STD_RANGE).exp()

    def _distribution(self, embedding: Tensor, hidden: Tensor) -> GenNorm:
        mu = embedding + self.mu_head(hidden)
        # Under autocast the heads give bf16, which is too coarse for lgamma.
        spread = self.alpha_head(hidden).to(mu.dtype)
        shape = self.beta_head(hidden).to(mu.dtype)
        if self.parametrisation == "softplus":
            return GenNorm(mu, F.softplus(spread) + 1e-6, F.softplus(shape) + 1e-6)
        low, high = BETA_RANGE
        beta = low + (high - low) * shape.sigmoid()
        log_std = spread.clamp(*LOG_STD_RANGE)
        log_alpha = log_std - log_std_over_alpha(beta)
        return GenNorm(mu, log_alpha.exp(), beta)

    @torch.no_grad()
    def _infer(self, embedding: ArrayLike) -> GenNorm:
        """Runs the forward pass without dropout or gradients.

        It skips the dropout layers instead of calling `eval()`, because another thread may be
        relying on the module's mode.
        """
        weight = self.mu_head.weight
        vectors = torch.as_tensor(embedding, dtype=weight.dtype, device=weight.device)
        hidden = vectors
        for layer in self.backbone:
            if not isinstance(layer, nn.Dropout):
                hidden = layer(hidden)
        return self._distribution(vectors, hidden)

    def sample(self, embedding: ArrayLike, n_samples: int = 100) -> NDArray[np.float32]:
        """Draws vectors from an embedding's distribution, and scales each to unit length.

        Args:
            embedding: One embedding, (d,), or a batch of them, (B, d).
            n_samples: The number of draws for each embedding.

        Returns:
            (n_samples, d) unit vectors for one embedding, or (B, n_samples, d) for a batch.
        """
        draws = self._infer(embedding).draw(n_samples)
        draws = draws.movedim(0, -2)  # (n_samples, ..., d) → (..., n_samples, d)
        return F.normalize(draws, dim=-1).cpu().numpy()

    def uncertainty(self, embedding: ArrayLike) -> float:
        """Sums up an embedding's uncertainty as one number.

        Args:
            embedding: One embedding, (d,), or a batch, (B, d), which is averaged over.

        Returns:
            The mean of the scale alpha. It orders inputs from certain to uncertain, but it is not
            a standard deviation.
        """
        return float(self._infer(embedding).alpha.mean())

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments by name, less `parametrisation` if that is "softplus"."""
        names = ["input_dim", "hidden_dim", "num_layers", "dropout"]
        if self.parametrisation != "softplus":
            names.append("parametrisation")
        return {name: getattr(self, name) for name in names}

    def save(self, path: str | Path) -> None:
        """Writes the adapter's weights and settings to two files.

        Args:
            path: The file for the state dict. The constructor's arguments go beside it, under the
                same name with the suffix .json. Missing folders are created.

        Raises:
            InputError: If `path` itself ends in .json.
        """
        path = Path(path)
        if path.suffix == ".json":
            raise InputError(f"{path}: the settings take that name; give the weights a .pt name")
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), path)
        path.with_suffix(".json").write_text(json.dumps(self.config, indent=2))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads an adapter that `save` wrote, without running any pickled code.

        Args:
            path: The file of weights. Its .json file must lie beside it.

        Returns:
            The adapter, on the CPU and in eval mode.
        """
        config = json.loads(Path(path).with_suffix(".json").read_bytes())
        adapter = cls(**config)
        adapter.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        return adapter.eval()


@torch.no_grad()
def start_as_gaussian(adapter: ProbabilisticAdapter, std: float) -> None:
    """Sets a "std" adapter to predict its input plus N(0, std²) in every coordinate."""
    low, high = BETA_RANGE
    for head in (adapter.mu_head, adapter.alpha_head, adapter.beta_head):
        head.weight.zero_()
    adapter.mu_head.bias.zero_()
    log_std = math.log(std or 1e-30)  # A std of 0 has no logarithm.
    adapter.alpha_head.bias.fill_(max(log_std, LOG_STD_RANGE[0]))
    # A Gaussian has beta = 2. This bias solves low + (high − low) · sigmoid(bias) = 2.
    adapter.beta_head.bias.fill_(math.log((2 - low) / (high - 2)))
