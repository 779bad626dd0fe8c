"""The two calls that look at queries or candidates by themselves, with no list to rank."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pickrank.data.columns import is_none
from pickrank.data.contents import Contents
from pickrank.data.embedding import NEEDS_TEXT, NO_ENCODER, embed_contents
from pickrank.data.packing import check_dim
from pickrank.errors import InputError
from pickrank.model.distinct import content_keys
from pickrank.model.model import Model
from pickrank.nn.gennorm import GenNorm
from pickrank.sampling.draws import MOST_NOISE, centred_noise, unit_samples
from pickrank.sampling.intervals import INTERVAL
from pickrank.sampling.volume import gramian_volume
from pickrank.schema.records import Item, Role
from pickrank.schema.replies import CoherenceReply, InputUncertainty, UncertaintyReply, Volume
from pickrank.schema.requests import CoherenceRequest, UncertaintyRequest
from pickrank.settings import Limits
from pickrank.system.pacing import paced

_SAMPLES_AT_A_TIME = 256


def input_uncertainty(
    model: Model, request: UncertaintyRequest, limits: Limits
) -> UncertaintyReply:
    """Returns each input's novelty, and the adapter's distribution of its partner's vector."""
    limits.check("candidates", len(request.inputs), "inputs")
    limits.check("samples", request.samples, "samples")
    if request.return_samples:
        values = len(request.inputs) * request.samples * model.dim
        limits.check("returned_values", values, "numbers (inputs × samples × length)")
    vectors = _vectors(model, request.inputs, request.role)
    noise = model.networks.adapter(request.role)(vectors)
    # The spread of the samples, which are scaled to length 1.
    variances = noise.std.square()
    stds = (variances.mean(dim=1) / (noise.mu.square() + variances).sum(dim=1)).sqrt().tolist()
    novelty = model.novelty[request.role](vectors).tolist()
    results = []
    for index in paced(range(len(vectors))):
        result = InputUncertainty(index=index, std=stds[index], novelty=novelty[index])
        if request.return_samples:
            # A generator of its own, so that an input's samples do not depend on the others.
            generator = torch.Generator().manual_seed(request.seed)
            own = GenNorm(*(parameter[index] for parameter in noise))
            drawn = unit_samples(own, request.samples, generator).numpy()
            result.samples = [row.tolist() for row in paced(drawn)]
        results.append(result)
    return UncertaintyReply(model=model.identity.for_reply(), results=results, notes=request.notes)


def input_coherence(model: Model, request: CoherenceRequest, limits: Limits) -> CoherenceReply:
    """Returns the Gramian volume of the inputs, over their samples."""
    limits.check("samples", request.samples, "samples")
    vectors = _vectors(model, request.inputs, request.role)
    # Sorted by content, so that the order of the inputs changes no number.
    vectors = vectors[content_keys(vectors.numpy()).argsort()]
    noise = centred_noise(model.networks.adapter(request.role), vectors, MOST_NOISE)
    generator = torch.Generator().manual_seed(request.seed)
    parts = []
    for start in paced(range(0, request.samples, _SAMPLES_AT_A_TIME)):
        count = min(_SAMPLES_AT_A_TIME, request.samples - start)
        parts.append(gramian_volume(unit_samples(noise, count, generator)))
    volumes = torch.cat(parts)
    volume = Volume(
        mean=float(volumes.mean()),
        std=float(volumes.std(correction=0)),
        interval=np.quantile(volumes, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2]).tolist(),
    )
    return CoherenceReply(
        model=model.identity.for_reply(),
        volume=volume,
        samples=request.samples,
        notes=request.notes,
    )


def _vectors(model: Model, inputs: Sequence[Item], role: Role) -> Tensor:
    """Returns the inputs' (B, d) vectors."""
    for index, item in enumerate(inputs):
        check_dim(f"inputs[{index}]", item.embedding, model.dim)
    contents = Contents.of(inputs)
    encoder, lacks_vector = model.manifest.encoder, ~contents.has_embedding & ~contents.is_empty
    if not encoder and lacks_vector.any():
        raise InputError(f"inputs[{lacks_vector.argmax()}]: {NO_ENCODER}")
    if encoder and encoder.for_role(role).tuned:
        if (is_bare := is_none(contents.inputs)).any():
            raise InputError(f"inputs[{is_bare.argmax()}]: {NEEDS_TEXT}")
        contents = contents.with_embeddings(Contents.embeddings.defaults(len(contents)))
    contents = embed_contents(contents, encoder, role, model.embedder, model.dim)
    return torch.from_numpy(contents.matrix())
