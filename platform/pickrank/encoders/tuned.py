"""`TunedWeights`: what fine-tuning changed in a pretrained model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import safetensors.torch
from torch import Tensor

from pickrank.errors import PickrankError

# An encoder's (d, d) linear map on its vectors. All other names are those of `transformers`.
PROJECTION = "pickrank.projection"


class MissingWeightsError(PickrankError):
    """A pin names tuned weights, but does not carry them."""


@dataclass(frozen=True)
class TunedWeights:
    """A safetensors file, known by its SHA-256.

    Only a bundle stores the file. Logs and prepared data store the hash, to say whose their
    vectors are, so `content` is empty in a pin that was read from those.
    """

    digest: str
    content: bytes = field(default=b"", compare=False, repr=False)

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls.of_file(safetensors.torch.save(dict(tensors)))

    @classmethod
    def of_file(cls, content: bytes) -> Self:
        return cls(hashlib.sha256(content).hexdigest(), content)

    def tensors(self) -> dict[str, Tensor]:
        if not self.content:
            raise MissingWeightsError(f"the tuned weights {self.digest[:12]} are not here")
        return safetensors.torch.load(self.content)
