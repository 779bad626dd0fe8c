"""Everything that reading leaves out, counted by kind. Nothing is dropped in silence."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from pickrank.errors import InputError, quote
from pickrank.ingest.field_use import FieldUse, describe_unused
from pickrank.ingest.sheet import as_json
from pickrank.schema.results import ProblemRow
from pickrank.settings import log_file
from pickrank.system.progress import log

MEANINGS = {
    "broken_record": "records that cannot be read, each a whole list or event",
    "duplicate_id": "lists in which an id is repeated",
    "pick_not_shown": "picks of an item that was not shown",
    "misspelt_field": "unused fields whose names are nearly those of fields that pickrank reads",
    "rows_in_quotes": "quoted cells that seem to hold whole rows (look for a stray quote)",
    "total_row": "rows of totals, which are left out",
    "unreviewed": "rows of a review with no category yet, which are left out",
    "no_user": "rows without a user, which are left out",
    "no_value": "rows with a `value` of 0 or less, such as returns, which are no picks",
    "other_event": "events that are no picks (--pick-action names those that are)",
    "other_description": "other texts of an item (its commonest counts)",
    "unknown_item": "candidates that are left out of their lists, as nothing describes them",
    "lost_pick": "lists that are left out, as nothing describes what was picked",
    "undescribed_item": "items that are left out of the catalogue, as nothing describes them",
    "variant_row": "rows that repeat an item's id with no title, as variants do (the first counts)",
    "overridden_pick": "picks that are overridden, as another candidate has a higher `label`",
    "pick_among_negatives": "negatives that repeat their row's positive, and are dropped",
    "new_category": "categories that the catalogue lacks, which join it under their own names",
    "unknown_category": "rows that are left out, as the model does not have their category",
    "respelt_category": "other spellings of a category, which are read as that category",
    "wordless_category": "categories with no words in their names (--catalogue can describe them)",
    "joined_category": "categories that seem to be several (write them as a list: ['a', 'b'])",
    "lone_category": "categories that only one row has",
    "conflicting_category": "rows that give an earlier row's text another category",
    "unknown_list": "clicks that name a list which is not in the data",
    "unjoined": "clicks that name no list, or no item",
    "later_page": "later pages of a query's results, which are added to its first",
    "repeated_event": "repeated rows or events, counted once",
    "echoed_pick": "lists of feedback whose pick a table of interactions has too, counted once",
    "not_a_pick": "events whose action is not a pick (see --pick-action)",
    "no_query": "rankings with no query text",
    "no_candidates": "queries that returned nothing",
    "no_difference": "pairs whose two sides are the same",
    "no_pick": "lists with no pick (harmless: they teach the model when nothing fits)",
    "no_outcome": "lists of which no pick was reported, so that their outcome is unknown",
    "no_choice": "lists whose candidates all have the same label",
    "contradictory_pair": "pairs that another list with the same query reverses (usual in clicks)",
    "huge_group": "lists of a group with over a tenth of all (harmless: it is split list by list)",
    "empty_split": "splits that get no list, as the groups are too few (add --set split=list)",
    "list_on_both_sides": "held-out lists with the query, candidates and picks of a training list",
    "reversed_base": "lists that base_score orders backwards, so it seems reversed (higher must "
    "be better, so negate a distance or a rank)",
    "leaky_feature": "features that give the pick away, which training leaves out unless they are "
    "in the recipe's trusted_features",
    "mixed_feature": "features of numbers with a few words, which are read as missing",
    "cut_text": "texts that are longer than the encoder reads, so that their ends are cut off",
    "unread_language": "languages that the encoder does not suit (name another with --encoder)",
}
EXAMPLES = 3

OnBroken = Literal["stop", "skip", "count"]


class LayoutError(InputError):
    """A fault of a whole file, such as columns that fit no format. Skipping cannot mend it."""


class Problems:
    """A count of the problems found in some data, with a few examples of each kind.

    `on_broken` says what a record that cannot be read leads to. "stop" raises an error, "count"
    leaves the record out, and "skip" also writes it to a file with the reason.
    """

    def __init__(self, on_broken: OnBroken = "stop") -> None:
        self._on_broken = on_broken
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self.fields = FieldUse()
        self.broken_count = 0
        self.skipped_file: Path | None = None

    def note(self, kind: str, example: str) -> None:
        """Counts one problem. `kind` is a key of `MEANINGS`."""
        self.note_many(kind, 1, [example])

    def note_many(self, kind: str, count: int, examples: Iterable[str]) -> None:
        if count:
            self._counts[kind] += count
            self._examples[kind] = list(islice(chain(self._examples[kind], examples), EXAMPLES))

    def broken(self, error: InputError, record: Any, kind: str = "broken_record") -> None:
        """Handles a broken record as `on_broken` asks. A function may stand for it."""
        if isinstance(error, LayoutError):
            raise error
        if self._on_broken == "stop":
            raise InputError(f"{error} (--skip-bad leaves such records out)") from error
        self.broken_count += 1
        self.note(kind, str(error))
        if self._on_broken == "skip":
            self.skipped_file = self.skipped_file or log_file("skipped", ".jsonl")
            with self.skipped_file.open("a", encoding="utf-8") as file:
                written = record() if callable(record) else record
                print(as_json({"reason": str(error), "record": written}), file=file)

    def as_rows(self) -> list[ProblemRow]:
        """Returns a row for each kind of problem that was found, in the order of `MEANINGS`."""
        misspelt = self.fields.misspelt()
        counts = self._counts + Counter(misspelt_field=len(misspelt))
        examples = self._examples | {"misspelt_field": misspelt}
        return [
            {"kind": kind, "count": counts[kind], "meaning": meaning, "examples": examples[kind]}
            for kind, meaning in MEANINGS.items()
            if counts[kind]
        ]

    def lines(self) -> list[str]:
        """Returns a line of text for each kind of problem that was found, with one example."""
        rows = self.as_rows()
        return [f"{row['count']:,} {row['meaning']}, such as {row['examples'][0]}" for row in rows]

    def warn(self) -> None:
        """Logs the unused fields, the problems, and where the skipped records are."""
        for part in self.fields.as_rows():
            texts = [name for name, role in part["used"].items() if role.startswith("text")]
            if part["format"] == "catalogue" and len(texts) > 1:
                log.info(f"The items' texts are made of {quote(texts, 200)}")
            if part["unused"]:
                log.warning(f"Not used ({part['format']}): {describe_unused(part['unused'])}")
        for line in self.lines():
            log.warning(f"Found {line}")
        if self.skipped_file:
            log.warning(f"{self.broken_count:,} skipped records are in {self.skipped_file}")
