"""Validating and embedding once, into Parquet."""

import time
from collections.abc import Callable
from itertools import chain

from pickrank.data.dataset import Dataset
from pickrank.data.embedding import choose_encoder, embed_catalogue, embed_lists, uncached_inputs
from pickrank.data.prepared import save_prepared
from pickrank.data.readers.options import Data, Reading
from pickrank.encoders.embedder import Embedder, KeyedInputs
from pickrank.encoders.pins import EncoderPin
from pickrank.encoders.pretrained import Pretrained, Rows, Task
from pickrank.errors import InputError
from pickrank.schema.results import PrepareResult
from pickrank.system.progress import log, with_bar
from pickrank.system.storage import Location, check_free, scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import disk_embedder, read_dataset

_PROGRESS_SECONDS = 10


def prepare(
    data: Data,
    out: Location,
    reading: Reading,
    encoder: str | None = None,
    workers: int = 1,
    gpu: bool = False,
    in_process: bool = False,
) -> PrepareResult:
    """Writes the data to `out` with its vectors, so that later commands need not encode it."""
    check_free(out)
    if in_process and (gpu or workers > 1):
        raise InputError("--workers and --gpu need Ray; leave out --in-process")
    embedder = disk_embedder()
    with limited_threads(), scratch_folder() as spill:
        dataset = read_dataset(data, reading, spill, "learn")
        pin = choose_encoder(dataset, encoder)
        if pin and not in_process:
            embed_on_pool(dataset, pin, embedder, workers, gpu)
        catalogue = (
            embed_catalogue(dataset.catalogue, pin, embedder, dataset.dim)
            if dataset.catalogue
            else None
        )
        shards = (
            embed_lists(load(), pin, embedder, dataset.dim)
            for load in with_bar(dataset.shards, "Writing")
        )
        info = save_prepared(shards, out, catalogue, pin)
    return PrepareResult(
        out=str(out),
        encoder=pin.name if pin else None,
        lists=info.lists,
        candidates=info.candidates,
        dim=info.dim,
    )


def embed_on_pool(
    dataset: Dataset, pin: EncoderPin, embedder: Embedder, workers: int, gpu: bool
) -> None:
    """Fills the embedder's cache with all that the dataset needs."""
    work = uncached_inputs(dataset, pin, embedder)
    if (first := next(work, None)) is None:
        return
    from pickrank.cluster.pool import map_on_pool

    done, shown_at = 0, 0.0
    for keys, rows in map_on_pool(_start_encoder, chain([first], work), workers, gpu):
        done += len(embedder.remember(keys, rows))
        if time.monotonic() - shown_at > _PROGRESS_SECONDS:
            log.info(f"Encoded {done:,} new inputs")
            shown_at = time.monotonic()


def _start_encoder(device: str) -> Callable[[tuple[Task, KeyedInputs]], tuple[list[bytes], Rows]]:
    """Returns what each worker does with a batch: it gives back the keys, and their vectors."""
    models = Pretrained(device)

    def encode(work: tuple[Task, KeyedInputs]) -> tuple[list[bytes], Rows]:
        task, inputs = work
        return list(inputs), models.run(task, list(inputs.values()))

    return encode
