"""What a command is given: its data, wherever that lies, and its model."""

from os import PathLike

from pickrank.data.cache import DiskCache
from pickrank.data.corpus import Corpus
from pickrank.data.embedding import Embedder
from pickrank.data.formats.options import Data, Reading
from pickrank.data.readers import Reader
from pickrank.ranker import Ranker, responder_of
from pickrank.responder import Responder
from pickrank.storage import Location

FEEDBACK = "feedback:"


def feedback_model(data: Data) -> str | None:
    """NAME, if the data is `feedback:NAME`."""
    is_feedback = isinstance(data, str) and data.startswith(FEEDBACK)
    return str(data).removeprefix(FEEDBACK) if is_feedback else None


def opened(data: Data) -> Data:
    if (model := feedback_model(data)) is None:
        return data
    from pickrank.feedback.records import feedback_records

    return feedback_records(model)


def read_corpus(
    data: Data, reading: Reading, spill: Location, model: Responder | None = None
) -> Corpus:
    """For a model, ids are looked up in its catalogue, and vectors must have its length."""
    reader = Reader(reading, model.scorer.dim, model.bundle.catalogue) if model else Reader(reading)
    return reader.corpus(opened(data), spill)


def disk_embedder() -> Embedder:
    return Embedder(DiskCache.at_home())


def load_model(model: Ranker | str | PathLike[str]) -> Responder:
    """With the cache on disk, which pays over a whole file."""
    return responder_of(model, disk_embedder())
