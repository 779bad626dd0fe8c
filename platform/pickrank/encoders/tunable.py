"""`Tunable`: a pretrained model of which only the top learns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pickrank.encoders.general import add_projection, general_model
from pickrank.encoders.parts import parts_of
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import loading
from pickrank.encoders.tuned import PROJECTION, TunedWeights
from pickrank.errors import InputError

# Texts of like length go through together, which avoids most padding.
_CPU_TEXTS_PER_PASS, _GPU_TEXTS_PER_PASS = 8, 128


class Tunable(nn.Module):
    """Gives an encoder's (n, d) unit vectors for queries, or a cross-encoder's (n,) logits.

    Its parameters are only those that learn: the top `layers` layers and all that follows them.
    An encoder also gets a linear map on its vectors, which starts as the identity. The token
    embeddings stay frozen, as they are half of a small model and few of them occur in a log.
    """

    def __init__(self, pin: ModelPin, layers: int, device: torch.device) -> None:
        super().__init__()
        with loading(pin):
            model = general_model(pin, str(device)).float().eval().requires_grad_(False)
        self._pin = pin
        # In a list, so that its frozen weights are not this module's.
        self._model = [model]
        self._per_pass = _CPU_TEXTS_PER_PASS if device.type == "cpu" else _GPU_TEXTS_PER_PASS
        named = _top_parameters(pin, model, layers)
        if isinstance(pin, EncoderPin):
            if not pin.tuned:
                add_projection(model, torch.eye(model.get_embedding_dimension()))
            named[PROJECTION] = model[-1].linear.weight
        self.names = list(named)
        self.weights = nn.ParameterList(each.requires_grad_() for each in named.values())
        self.width = int(model.transformers_model.config.hidden_size)

    def forward(self, inputs: Sequence[Any]) -> Tensor:
        """Takes an encoder's texts, or a cross-encoder's pairs of a query and a text."""
        if not isinstance(self._pin, EncoderPin):
            inputs = [self._with_best_part(*pair) for pair in inputs]
        return self._in_passes(inputs)

    @torch.no_grad()
    def _with_best_part(self, query: str, text: str) -> tuple[str, str]:
        """Only the best part gives a text its logit, so the others need no gradient."""
        pairs = [(query, part) for part in parts_of(self._model[0], text, query=query)]
        return pairs[int(self._in_passes(pairs).argmax()) if len(pairs) > 1 else 0]

    def _in_passes(self, inputs: Sequence[Any]) -> Tensor:
        order = np.argsort([len("".join(each)) for each in inputs], kind="stable")
        passes = np.array_split(order, -(-len(order) // self._per_pass))
        outputs = torch.cat([self._outputs([inputs[row] for row in rows]) for rows in passes])
        return outputs[order.argsort().tolist()]

    def _outputs(self, inputs: Sequence[Any]) -> Tensor:
        (model,), device = self._model, self.weights[0].device
        prompt = self._pin.query_prompt if isinstance(self._pin, EncoderPin) else None
        features = model.preprocess(inputs, prompt=prompt or None)
        moved = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in features.items()}
        outputs = model(moved)
        if isinstance(self._pin, EncoderPin):
            return F.normalize(outputs["sentence_embedding"].float())
        logits: Tensor = outputs["scores"].float().view(len(inputs))
        return logits

    def tuned_weights(self) -> TunedWeights:
        """Returns its weights as they are now, with any that an earlier tuning changed."""
        earlier = self._pin.tuned.tensors() if self._pin.tuned else {}
        own = (each.detach().cpu().clone() for each in self.weights)
        return TunedWeights.of(earlier | dict(zip(self.names, own, strict=True)))


def _top_parameters(pin: ModelPin, model: Any, layers: int) -> dict[str, nn.Parameter]:
    network = model.transformers_model
    is_one_tower = model.modalities == ["text"] and not getattr(pin, "query_task", "")
    depth = getattr(network and network.config, "num_hidden_layers", None)
    lists = (each for each in network.modules() if isinstance(each, nn.ModuleList)) if depth else ()
    stack = next((each for each in lists if len(each) == depth), None)
    if not (is_one_tower and stack):
        raise InputError(f"{pin.name} is not one transformer for text, so it cannot be tuned")
    named = dict(network.named_parameters())
    learns = {
        id(each) for layer in stack[max(len(stack) - layers, 0) :] for each in layer.parameters()
    }
    if not isinstance(pin, EncoderPin):
        # The classifier is all that follows the last layer.
        in_order, last = list(map(id, named.values())), id(list(stack.parameters())[-1])
        learns.update(in_order[in_order.index(last) + 1 :])
    return {name: each for name, each in named.items() if id(each) in learns}
