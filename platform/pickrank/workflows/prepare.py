"""Validating and embedding once, into Parquet."""

from contextlib import ExitStack

from pickrank.data.embedding import embed_catalogue, embed_lists
from pickrank.data.encoder_choice import choose_encoder, warn_of_language
from pickrank.data.prepared import save_prepared
from pickrank.data.shared_encoding import encode_on_workers
from pickrank.errors import InputError
from pickrank.ingest.options import Data, Reading
from pickrank.schema.results import PrepareResult
from pickrank.system.progress import with_bar
from pickrank.system.storage import Location, check_free, scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import check_gpu, disk_embedder, read_dataset
from pickrank.workflows.machines import Machines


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
    if in_process and workers > 1:
        raise InputError("--workers needs Ray; leave out --in-process")
    check_gpu(gpu)
    embedder = disk_embedder(gpu and in_process)
    with limited_threads(), scratch_folder() as spill, ExitStack() as stack:
        dataset = read_dataset(data, reading, spill, "learn")
        pin = choose_encoder(dataset, encoder)
        warn_of_language(dataset, pin)
        Machines(workers, gpu, in_process, stack).take_maps()
        encode_on_workers(dataset, embedder, pin)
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
