"""Running the pretrained models on a pool of Ray Data actors, to fill an embedder's cache."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from pickrank.cluster.pool import map_on_pool
from pickrank.data.columns import MEDIA, TEXT, objects
from pickrank.data.dataset import Dataset
from pickrank.data.embedding import uncached_inputs
from pickrank.encoders.embedder import Embedder, KeyedInputs
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import Encode, EncodeParts, Pretrained, ScorePairs, Task
from pickrank.schema.images import Image
from pickrank.schema.records import ROLES
from pickrank.system.progress import SECONDS_BETWEEN_LINES, log


def embed_on_pool(
    embedder: Embedder,
    workers: int,
    gpu: bool,
    dataset: Dataset,
    encoder: EncoderPin | None,
    cross_encoder: ModelPin | None = None,
) -> None:
    """Fills the embedder's cache with all that the data set needs of the two models."""
    tasks: list[Task] = [Encode(encoder, role) for role in ROLES] if encoder else []
    tasks += [EncodeParts(encoder, "candidate")] if encoder else []
    tasks += [ScorePairs(cross_encoder)] if cross_encoder else []
    work = uncached_inputs(dataset, encoder, embedder, cross_encoder)
    tables = (_as_table(tasks.index(task), inputs) for task, inputs in work)
    done, shown_at = 0, 0.0
    for table in map_on_pool(partial(_start, tasks), tables, workers, gpu):
        rows = table["output"].to_numpy()
        done += len(embedder.remember(table["key"].to_pylist(), rows))
        if time.monotonic() - shown_at > SECONDS_BETWEEN_LINES:
            log.info(f"Encoded {done:,} new inputs")
            shown_at = time.monotonic()


def _as_table(task: int, inputs: KeyedInputs) -> pa.Table:
    """Returns a row for each input, which is a text, an image, or a query with a text."""
    queries, texts, images = zip(*map(_as_row, inputs.values()), strict=True)
    columns = TEXT.to_arrow("query", objects(queries)) | TEXT.to_arrow("text", objects(texts))
    names = {"key": pa.array(list(inputs)), "task": pa.array(np.full(len(inputs), task))}
    return pa.table(names | columns | MEDIA.to_arrow("image", objects(images)))


def _as_row(value: str | Image | tuple[str, str]) -> tuple[str | None, str | None, Image | None]:
    """Returns an input's query, text and image."""
    if isinstance(value, Image):
        return None, None, value
    return (None, value, None) if isinstance(value, str) else (*value, None)


def _start(tasks: list[Task], device: str) -> Callable[[pa.Table], pa.Table]:
    """Returns what each worker does with a batch: it gives back the keys, and their outputs."""
    models = Pretrained(device)

    def run(table: pa.Table) -> pa.Table:
        task, images = tasks[table["task"][0].as_py()], MEDIA.from_arrow("image", table)
        assert images is not None
        rows = zip(table["query"].to_pylist(), table["text"].to_pylist(), images, strict=True)
        inputs = [
            image or (text if query is None else (query, text)) for query, text, image in rows
        ]
        outputs = models.run(task, inputs)
        column = pa.array(list(outputs), pa.list_(pa.float32()))
        return pa.table({"key": table["key"], "output": column})

    return run
