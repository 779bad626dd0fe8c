"""Validating and embedding once, into Parquet."""

import time
from collections.abc import Callable
from itertools import chain
from typing import Any

from pickrank.data.dataset import Corpus
from pickrank.data.embedding import Batch, Embedder, choose_encoder
from pickrank.data.prepared import save_prepared
from pickrank.data.readers.options import Data, Reading
from pickrank.encoders.pretrained import EncoderPin, Pretrained, Rows, Task
from pickrank.errors import InputError
from pickrank.system.progress import log, with_bar
from pickrank.system.storage import Location, check_free, scratch_folder
from pickrank.workflows.inputs import disk_embedder, read_corpus

_PROGRESS_SECONDS = 10


def prepare(
    data: Data,
    out: Location,
    reading: Reading,
    encoder: str | None = None,
    workers: int = 1,
    gpu: bool = False,
    in_process: bool = False,
) -> dict[str, Any]:
    check_free(out)
    if in_process and (gpu or workers > 1):
        raise InputError("--workers and --gpu need Ray; leave out --in-process")
    embedder = disk_embedder()
    with scratch_folder() as spill:
        corpus = read_corpus(data, reading, spill)
        pin = choose_encoder(corpus, encoder)
        if pin and not in_process:
            embed_on_pool(corpus, pin, embedder, workers, gpu)
        catalogue = corpus.catalogue and embedder.catalogue(corpus.catalogue, pin)
        shards = (embedder.lists(load(), pin) for load in with_bar(corpus.shards, "Writing"))
        facts = save_prepared(shards, out, catalogue, pin)
    counts = {"lists": facts.lists, "candidates": facts.candidates, "dim": facts.dim}
    return {"out": str(out), "encoder": pin and pin.name} | counts


def embed_on_pool(
    corpus: Corpus, pin: EncoderPin, embedder: Embedder, workers: int, gpu: bool
) -> None:
    """Fills the embedder's cache with all that the corpus needs."""
    if (first := next(work := embedder.work_for(corpus, pin), None)) is None:
        return
    from pickrank.cluster.pool import map_on_pool

    done, shown_at = 0, 0.0
    for batch, rows in map_on_pool(_start_encoder, chain([first], work), workers, gpu):
        done += len(embedder.remember(batch, rows))
        if time.monotonic() - shown_at > _PROGRESS_SECONDS:
            log.info(f"Encoded {done:,} new inputs")
            shown_at = time.monotonic()


def _start_encoder(device: str) -> Callable[[tuple[Task, Batch]], tuple[Batch, Rows]]:
    models = Pretrained(device)
    return lambda work: (dict.fromkeys(work[1]), models.run(work[0], list(work[1].values())))
