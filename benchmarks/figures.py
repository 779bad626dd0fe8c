"""What every benchmark shares: its flags, its timer, and its table of figures."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared/data"


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--json", action="store_true", help="print one JSON object")
    flags.add_argument(
        "--data",
        type=Path,
        nargs="+",
        default=[DEFAULT_DATA],
        metavar="DIR",
        help="folders with train.jsonl* and test.jsonl*, or folders of such folders",
    )
    return flags


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    target: str | None = None
    met: bool | None = None


class Figures:
    """Prints each figure as it comes, or all of them at the end as JSON."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._figures: list[Figure] = []

    def add(
        self,
        name: str,
        value: float | None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """A value of None is one that this machine cannot measure."""
        bounds = {"≥": at_least, "≤": at_most}
        target = ", ".join(f"{sign} {b:.4g}" for sign, b in bounds.items() if b is not None) or None
        met = None
        if value is not None:
            value = float(value)
            too_low = at_least is not None and not value >= at_least
            too_high = at_most is not None and not value <= at_most
            met = not (too_low or too_high) if target else None
        self._figures.append(Figure(name, value, target, met))
        shown = "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
        verdict = {True: "met", False: "MISSED", None: ""}[met]
        line = f"{name:<76} {shown:>10}  {target or '':<16} {verdict}".rstrip()
        print(line, file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def __enter__(self) -> "Figures":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._as_json and error is None:
            print(json.dumps({"figures": [asdict(figure) for figure in self._figures]}))


def in_turns(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each one's median. They take turns, so that a busy moment does not fall on one."""
    turns = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, map(statistics.median, zip(*turns, strict=True)), strict=True))


def best_seconds(
    work: Mapping[str, Callable[[], Any]],
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each job's fastest call. They take turns, so that a busy moment does not fall on one."""
    best = dict.fromkeys(work, float("inf"))
    for _ in range(rounds + 1):
        for name, job in work.items():
            start = clock()
            job()
            best[name] = min(best[name], clock() - start)
    return best
