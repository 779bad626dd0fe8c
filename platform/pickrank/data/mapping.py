"""`map_shards`: the one way in which a job goes over its data, in this process or on workers.

A step gives each shard to a function, and merges the small results in the shards' order. So its
outcome does not depend on where the function ran.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


class Workers(Protocol):
    """Calls a function with each tuple of arguments elsewhere, and gives the results in order."""

    def __call__(
        self, work: Callable[..., Result], parts: Iterable[tuple[Any, ...]], runs_models: bool
    ) -> Iterator[Result]: ...


_workers: ContextVar[Workers | None] = ContextVar("workers", default=None)


@contextmanager
def mapping_on(workers: Workers | None) -> Iterator[None]:
    token = _workers.set(workers)
    try:
        yield
    finally:
        _workers.reset(token)


def has_workers() -> bool:
    return _workers.get() is not None


def map_parts(
    work: Callable[..., Result], *columns: Iterable[Any], runs_models: bool = False
) -> Iterator[Result]:
    """Like `map`. With `runs_models`, the work runs a pretrained model, which may want a GPU."""
    parts = zip(*columns, strict=True)
    if workers := _workers.get():
        return workers(work, parts, runs_models)
    return (work(*part) for part in parts)


def map_shards(
    work: Callable[..., Result], shards: Sequence[Callable[[], Any]], *beside: Iterable[Any]
) -> Iterator[Result]:
    """Calls `work` with each shard's lists, and its entry of each of `beside`.

    A shard is loaded where the work runs. A single one is in memory already, and stays here.
    """
    loading = partial(_on_loaded, work)
    return map_parts(loading, shards, *beside) if len(shards) > 1 else map(loading, shards, *beside)


def _on_loaded(work: Callable[..., Result], load: Callable[[], Any], *beside: Any) -> Result:
    return work(load(), *beside)
