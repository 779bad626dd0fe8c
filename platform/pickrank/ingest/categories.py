"""The categories of a labels file, and the catalogue that they make."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, objects
from pickrank.data.contents import Contents
from pickrank.data.lists import WHOLE, Lists
from pickrank.errors import InputError, quote
from pickrank.ingest.column_names import normalize_name
from pickrank.ingest.problems import Problems
from pickrank.settings import Limits

# An underscore; a hyphen or a dot between letters; or the place where a capital starts a word.
_BETWEEN_WORDS = re.compile(
    r"_+|(?<=[^\W\d])[-.](?=[^\W\d])|(?<=\w[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
)
_MOST_LONE = 0.9


class Categories:
    """This collects the picks of the lists that have no candidates, as the data is read.

    Names that differ only in case, spaces, hyphens or underscores are one category. Its id is the
    catalogue's spelling, or else the commonest.
    """

    def __init__(self, problems: Problems, limits: Limits, are_learned: bool) -> None:
        """With `are_learned`, a category that the catalogue lacks is added to it."""
        self._problems = problems
        self._limits = limits
        self._are_learned = are_learned
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self._id_of: dict[str, str] = {}
        # Where the first list without candidates is, if there is one.
        self.first_place: str | None = None

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def add(self, lists: Lists) -> None:
        if not (is_whole := lists.whole_catalogue == WHOLE).any():
            return
        self.first_place = self.first_place or lists.places[is_whole.argmax()]
        for name, count in Counter(lists.ids[_picks(lists)]).items():
            self._spellings[_key(name)][name] += count

    def catalogue(self, known: Catalogue | None) -> Catalogue | None:
        """Returns the known catalogue with the new categories. Call it after the last `add`."""
        known_ids = known.row_of if known else {}
        known_by_key = {_key(id_): id_ for id_ in known_ids} if self._spellings else {}
        new = []
        for key, spellings in sorted(self._spellings.items()):
            commonest = max(sorted(spellings), key=spellings.__getitem__)
            if key not in known_by_key and self._are_learned:
                new.append(commonest)
            for name in spellings:
                id_ = name if name in known_ids else known_by_key.get(key, commonest)
                self._id_of[name] = id_
                if id_ != name:
                    self._problems.note("respelt_category", f"{quote(name)} for {quote(id_)}")
        if not new:
            return known
        lone = sum(self._spellings[_key(name)].total() == 1 for name in new)
        if lone > max(self._limits.candidates, _MOST_LONE * len(self._spellings)):
            raise InputError(
                f"{self.first_place}: nearly every row has a category of its own, such as "
                f"{quote(new[0])}; name the right column with --column chosen=NAME"
            )
        self._note_oddities(new, has_catalogue=known is not None)
        added = Catalogue(objects(new), Contents.from_columns(texts=objects(map(readable, new))))
        return Catalogue.joined([known, added]) if known else added

    def respelt(self, lists: Lists) -> Lists:
        """Returns the lists with each category under its id."""
        ids, picks = lists.ids.copy(), _picks(lists)
        ids[picks] = objects(self._id_of[name] for name in ids[picks])
        return lists.with_columns(ids=ids)

    def without_unknown(self, lists: Lists, catalogue: Catalogue) -> Lists:
        """Leaves out the lists with a category that the catalogue lacks, and counts them."""
        unknown = [pick for pick in _picks(lists) if lists.ids[pick] not in catalogue.row_of]
        is_left_out = np.zeros(len(lists), bool)
        is_left_out[lists.list_of[unknown]] = True
        examples = (f"{lists.places[lists.list_of[p]]} ({quote(lists.ids[p])})" for p in unknown)
        self._problems.note_many("unknown_category", int(is_left_out.sum()), examples)
        return lists.where(~is_left_out)

    def _note_oddities(self, new: list[str], has_catalogue: bool) -> None:
        for name in new:
            if has_catalogue:
                self._problems.note("new_category", quote(name))
            if not any(map(str.isalpha, name)):
                self._problems.note("wordless_category", quote(name))
            parts = list(filter(None, re.split(r"[,;|+]", name)))
            if len(parts) > 1 and any(_key(part) in self._spellings for part in parts):
                self._problems.note("joined_category", quote(name))
            if self._spellings[_key(name)].total() == 1:
                self._problems.note("lone_category", quote(name))


def without_other_spellings(catalogue: Catalogue, others: Iterable[Catalogue | None]) -> Catalogue:
    """Returns the categories that none of the other catalogues has, in any spelling."""
    known = {_key(id_) for other in others if other for id_ in other.ids}
    rows = np.flatnonzero([_key(id_) not in known for id_ in catalogue.ids])
    return catalogue[rows]


def readable(name: str) -> str:
    """Writes a name such as `card_arrival` or `CardArrival` as words. Words stay as they are."""
    words = name.split("_") if " " in name else _BETWEEN_WORDS.split(name)
    return " ".join(filter(None, words)) or name


def _key(name: str) -> str:
    return normalize_name(unicodedata.normalize("NFC", name))


def _picks(lists: Lists) -> Indices:
    """Returns the indices of the candidates that are picks from the whole catalogue."""
    return np.flatnonzero((lists.whole_catalogue == WHOLE)[lists.list_of] & (lists.labels > 0))
