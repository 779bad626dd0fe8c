"""Everything that reading leaves out, counted by kind. Nothing is dropped in silence."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pickrank.errors import InputError
from pickrank.schema.results import ProblemRow
from pickrank.settings import log_file
from pickrank.system.progress import log

MEANINGS = {
    "broken_record": "records that cannot be read, each a whole list or event",
    "duplicate_id": "lists in which an id is repeated",
    "pick_not_shown": "picks of an item that was not shown",
    "unknown_list": "clicks that name a list which is not in the data",
    "unjoined": "clicks that name no list",
    "repeated_event": "repeated rows or events, counted once",
    "not_a_pick": "events whose action is not a pick (see --pick-action)",
    "no_query": "rankings with no query, read as an empty one",
    "no_candidates": "queries that returned nothing",
    "no_difference": "pairs whose two sides are the same",
    "no_pick": "lists with no pick",
    "no_choice": "lists whose candidates all have the same label",
    "contradictory_pair": "pairs that another list with the same query reverses (usual in clicks)",
    "huge_group": "lists of a group with over a tenth of all (harmless: it is split list by list)",
    "empty_split": "splits that get no list, as the groups are too few (add --set split=list)",
    "list_on_both_sides": "held-out lists with the query, candidates and picks of a training list",
}
EXAMPLES = 3

OnBroken = Literal["stop", "skip", "count"]


class Problems:
    """A count of the problems found in some data, with a few examples of each kind.

    `on_broken` says what a record that cannot be read leads to. "stop" raises an error, "count"
    leaves the record out, and "skip" also writes it to a file with the reason.
    """

    def __init__(self, on_broken: OnBroken = "stop") -> None:
        self._on_broken = on_broken
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self.broken_count = 0
        self.skipped_file: Path | None = None

    def note(self, kind: str, example: str) -> None:
        """Counts one problem. `kind` is a key of `MEANINGS`."""
        self.note_many(kind, 1, [example])

    def note_many(self, kind: str, count: int, examples: Iterable[str]) -> None:
        if count:
            self._counts[kind] += count
            self._examples[kind] = [*self._examples[kind], *examples][:EXAMPLES]

    def broken(self, error: InputError, record: Any) -> None:
        """Handles a record that cannot be read, in the way that `on_broken` asks."""
        if self._on_broken == "stop":
            raise InputError(f"{error} (--skip-bad leaves such records out)") from error
        self.broken_count += 1
        self.note(getattr(error, "kind", "broken_record"), str(error))
        if self._on_broken == "skip":
            self.skipped_file = self.skipped_file or log_file("skipped", ".jsonl")
            with self.skipped_file.open("a", encoding="utf-8") as file:
                print(json.dumps({"reason": str(error), "record": record}, default=str), file=file)

    def as_rows(self) -> list[ProblemRow]:
        """Returns a row for each kind of problem that was found, in the order of `MEANINGS`."""
        return [
            {
                "kind": kind,
                "count": self._counts[kind],
                "meaning": meaning,
                "examples": self._examples[kind],
            }
            for kind, meaning in MEANINGS.items()
            if self._counts[kind]
        ]

    def lines(self) -> list[str]:
        """Returns a line of text for each kind of problem that was found, with one example."""
        rows = self.as_rows()
        return [f"{row['count']:,} {row['meaning']}, such as {row['examples'][0]}" for row in rows]

    def warn(self) -> None:
        """Logs the problems that were found, and where the skipped records are."""
        for line in self.lines():
            log.warning(f"Found {line}")
        if self.skipped_file:
            log.warning(f"{self.broken_count:,} skipped records are in {self.skipped_file}")
