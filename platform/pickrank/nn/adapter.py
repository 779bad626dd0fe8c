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
    """Maps an embedding to (mu, alpha, beta) of a generalised Gaussian for each coordinate.

    With `parametrisation="std"`, which pickrank trains, `alpha_head` predicts the log standard
    deviation and beta stays within `BETA_RANGE`, so that spread and shape are learned apart.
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
        if parametrisation not in (known := ("softplus", "std")):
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
        """embedding: (..., d). Returns (mu, alpha, beta), each (..., d)."""
        return self._distribution(embedding, self.backbone(embedding))

    def std(self, embedding: Tensor) -> Tensor:
        """(..., d) `self(embedding).std`, which the "std" parametrisation has for half the work."""
        if self.parametrisation == "softplus":
            return self.forward(embedding).std
        log_std: Tensor = self.alpha_head(self.backbone(embedding))
        return log_std.clamp(*LOG_STD_RANGE).exp()

    def _distribution(self, embedding: Tensor, hidden: Tensor) -> GenNorm:
        mu = embedding + self.mu_head(hidden)
        # Under autocast the heads give bf16, which is too coarse for lgamma.
        spread, shape = self.alpha_head(hidden).to(mu.dtype), self.beta_head(hidden).to(mu.dtype)
        if self.parametrisation == "softplus":
            return GenNorm(mu, F.softplus(spread) + 1e-6, F.softplus(shape) + 1e-6)
        low, high = BETA_RANGE
        beta = low + (high - low) * shape.sigmoid()
        return GenNorm(mu, (spread.clamp(*LOG_STD_RANGE) - log_std_over_alpha(beta)).exp(), beta)

    @torch.no_grad()
    def _infer(self, embedding: ArrayLike) -> GenNorm:
        """Skips dropout without switching mode, which another thread may be relying on."""
        weight = self.mu_head.weight
        vectors = hidden = torch.as_tensor(embedding, dtype=weight.dtype, device=weight.device)
        for layer in self.backbone:
            if not isinstance(layer, nn.Dropout):
                hidden = layer(hidden)
        return self._distribution(vectors, hidden)

    def sample(self, embedding: ArrayLike, n_samples: int = 100) -> NDArray[np.float32]:
        """Unit vectors: (n_samples, d) for a (d,) embedding, (B, n_samples, d) for (B, d)."""
        draws = self._infer(embedding).draw(n_samples).movedim(0, -2)
        return F.normalize(draws, dim=-1).cpu().numpy()

    def uncertainty(self, embedding: ArrayLike) -> float:
        """Mean alpha. It orders inputs, but it is not a standard deviation."""
        return float(self._infer(embedding).alpha.mean())

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments. The original parametrisation is not written."""
        names = ["input_dim", "hidden_dim", "num_layers", "dropout"]
        if self.parametrisation != "softplus":
            names.append("parametrisation")
        return {name: getattr(self, name) for name in names}

    def save(self, path: str | Path) -> None:
        """Writes the state dict to `path`, and the constructor's arguments beside it as .json."""
        path = Path(path)
        if path.suffix == ".json":
            raise InputError(f"{path}: the settings take that name; give the weights a .pt name")
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), path)
        path.with_suffix(".json").write_text(json.dumps(self.config, indent=2))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads what `save` wrote, running no pickled code. The adapter comes in eval mode."""
        adapter = cls(**json.loads(Path(path).with_suffix(".json").read_bytes()))
        adapter.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        return adapter.eval()


@torch.no_grad()
def start_as_gaussian(adapter: ProbabilisticAdapter, std: float) -> None:
    """Sets a "std" adapter to predict its input plus N(0, std²) in every coordinate."""
    low, high = BETA_RANGE
    for head in (adapter.mu_head, adapter.alpha_head, adapter.beta_head):
        head.weight.zero_()
    adapter.mu_head.bias.zero_()
    adapter.alpha_head.bias.fill_(max(math.log(std or 1e-30), LOG_STD_RANGE[0]))
    adapter.beta_head.bias.fill_(math.log((2 - low) / (high - 2)))
