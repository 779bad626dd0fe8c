"""What a command is given: its data, wherever that lies, and its model."""

from os import PathLike
from pathlib import Path
from urllib.parse import urlsplit

from pickrank.data.dataset import Corpus
from pickrank.data.embedding import Embedder
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.reader import Reader
from pickrank.data.readers.sources import sources_of
from pickrank.encoders.cache import DiskCache
from pickrank.model.model import Responder
from pickrank.ranker import Ranker, responder_of
from pickrank.system.storage import Location

FEEDBACK = "feedback:"


def feedback_models(data: Data) -> list[str]:
    """Each NAME that the data has as `feedback:NAME`."""
    return [name for name in map(_feedback_model, sources_of(data)) if name is not None]


def opened(data: Data) -> Data:
    if not feedback_models(data):
        return data
    from pickrank.feedback.export import feedback_records

    return [
        source if (name := _feedback_model(source)) is None else feedback_records(name)
        for source in sources_of(data)
    ]


def origins(data: Data) -> list[str]:
    """Where each DATA came from, for a run's record. A URI loses its password and its query."""

    def origin(source: Data) -> str:
        if not isinstance(source, str | PathLike):
            return "records in memory"
        if _feedback_model(source) is not None:
            return str(source)
        if "://" not in str(source):
            return str(Path(source).absolute())
        uri = urlsplit(str(source))
        return f"{uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path}"

    return list(map(origin, sources_of(data)))


def _feedback_model(source: Data) -> str | None:
    is_feedback = isinstance(source, str) and source.startswith(FEEDBACK)
    return str(source).removeprefix(FEEDBACK) if is_feedback else None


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
