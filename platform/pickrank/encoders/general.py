"""Any pretrained model, through sentence-transformers, which takes seconds to import."""

from typing import Any

import torch

from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.tuned import PROJECTION


def general_model(pin: ModelPin, device: str) -> Any:
    """Loads the model with its tuned weights, if it has any."""
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    tuned = pin.tuned.tensors() if pin.tuned else {}
    kind = SentenceTransformer if isinstance(pin, EncoderPin) else CrossEncoder
    model = kind(pin.name, revision=None if pin.is_folder else pin.revision, device=device)
    if pin.tuned:
        # It was tuned in full precision, whatever its own files hold.
        model.float()
    if (projection := tuned.pop(PROJECTION, None)) is not None:
        add_projection(model, projection)
    for name, values in tuned.items():
        model.transformers_model.get_parameter(name).data.copy_(values)
    return model


def add_projection(encoder: Any, weight: torch.Tensor) -> None:
    """Makes a (d, d) linear map the encoder's last module."""
    from sentence_transformers.sentence_transformer.modules import Dense

    dense = Dense(*weight.shape, bias=False, activation_function=torch.nn.Identity())
    dense.linear.weight.data.copy_(weight)
    encoder.append(dense.to(encoder.device))
