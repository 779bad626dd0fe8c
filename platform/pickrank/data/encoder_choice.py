"""Choosing the encoder for a data set, and saying when a model does not suit its language."""

import heapq
import zlib

from pickrank.data.columns import is_none
from pickrank.data.contents import Contents
from pickrank.data.dataset import Dataset
from pickrank.encoders.languages import ForeignTexts
from pickrank.encoders.pins import (
    DEFAULT_ENCODER,
    DEFAULT_IMAGE_ENCODER,
    MULTILINGUAL_ENCODER,
    EncoderPin,
    ModelPin,
)
from pickrank.system.progress import log

# The language is told from the starts of so many queries and items, out of so many shards.
_TEXTS, _CHARACTERS, _SHARDS = 300, 200, 4


def choose_encoder(
    dataset: Dataset, name: str | None, prompts: dict[str, str | None] | None = None
) -> EncoderPin | None:
    """Returns the encoder that is named, else the data's own, else a default if one is needed."""
    name = name or (None if dataset.info.encoder else _default(dataset))
    if not (pin := EncoderPin.resolve(name) if name else dataset.info.encoder):
        return None
    given = {key: prompt for key, prompt in (prompts or {}).items() if prompt is not None}
    if name and pin.is_folder and not (given or pin.query_prompt or pin.candidate_prompt):
        log.info(
            f"{pin.name} names no prompts, so texts get none; if it needs some, as e5 does, "
            "set query_prompt and candidate_prompt"
        )
    # Data that a tuned version logged does not hold its weights. Only `--from` brings those.
    return pin.frozen.model_copy(update=given)


def language_misfits(dataset: Dataset, *pins: ModelPin | None) -> list[str]:
    """Returns a sentence for each of the models that does not suit the data's language."""
    if not any(pins) or not (foreign := _foreign_texts(dataset)):
        return []
    return [why for pin in pins if pin and (why := foreign.misfit(pin))]


def warn_of_language(dataset: Dataset, *pins: ModelPin | None) -> None:
    for why in language_misfits(dataset, *pins):
        log.warning(f"{why}, so it will rank them poorly; train anew with a model that reads them")


def _default(dataset: Dataset) -> str | None:
    info = dataset.info
    items = dataset.catalogue.contents if dataset.catalogue else Contents.of([])
    if not info.needs_encoder and not items.needs_encoder:
        return None
    if info.has_images or not is_none(items.images).all():
        return DEFAULT_IMAGE_ENCODER
    # Ready vectors beside texts are taken to be the English encoder's. Both give 384 numbers, so
    # nothing would show that the other one's do not go with them.
    return MULTILINGUAL_ENCODER if not dataset.dim and _foreign_texts(dataset) else DEFAULT_ENCODER


def _foreign_texts(dataset: Dataset) -> ForeignTexts | None:
    """Looks at queries and items apart, since either may be few and still matter in every list."""
    queries: list[str] = []
    items = _sampled([], dataset.catalogue.contents) if dataset.catalogue else []
    for load in dataset.shards[:: 1 + len(dataset.shards) // _SHARDS]:
        lists = load()
        queries, items = _sampled(queries, lists.queries), _sampled(items, lists.items)
    return ForeignTexts.among(queries) or ForeignTexts.among(items)


def _sampled(sample: list[str], contents: Contents) -> list[str]:
    """Keeps the texts with the lowest hashes, so that the order of the data changes nothing."""
    texts = {*sample, *(text[:_CHARACTERS] for text in contents.texts if text)}
    return heapq.nsmallest(_TEXTS, texts, key=lambda text: (zlib.crc32(text.encode()), text))
