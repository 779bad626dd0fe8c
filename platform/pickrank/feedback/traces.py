"""What one user's lists are recognised by, where a file quotes them without the user's name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from pickrank.data.lists import Lists
from pickrank.schema.features import Value, tags_of

# Among fewer users, a feature may have a value for each by chance.
_FEWEST_USERS = 10
# A message quotes only the start of a text, and a very short one could be part of any line.
_QUOTED, _DISTINCTIVE, _SHORT_ID = 40, 8, 4


class Traces:
    """The texts and feature values that a user's lists have, and nobody else's.

    They are gathered from every list that is read on the way, and are compared without case.
    """

    def __init__(self, group: str) -> None:
        self.group = group
        # How many of the user's stored test lists have been removed so far.
        self.removed_lists = 0
        self._own: set[str] = set()
        self._others: set[int] = set()
        # For each feature of queries, the user who has each value. None once two share a value.
        self._owners: dict[str, dict[str, str] | None] = defaultdict(dict)

    def add_texts(self, is_own: bool, texts: Iterable[str | None]) -> None:
        folded = (_folded(text) for text in texts if text)
        if is_own:
            self._own.update(folded)
        else:
            self._others.update(map(hash, folded))

    def add_features(
        self, group: str | None, features: Mapping[str, Value], of_query: bool
    ) -> None:
        """Takes the features of one query or candidate."""
        for name, value in features.items():
            tags = tags_of(value) if isinstance(value, str | tuple) else ()
            self.add_texts(group == self.group, tags)
            if not (of_query and group) or (owners := self._owners[name]) is None:
                continue
            if any(owners.setdefault(_folded(tag), group) != group for tag in tags):
                self._owners[name] = None

    def add_lists(self, lists: Lists) -> None:
        is_own = lists.groups == self.group
        for group, part in ((self.group, lists.where(is_own)), (None, lists.where(~is_own))):
            texts = (*part.queries.texts, *part.items.texts, *part.query_ids)
            self.add_texts(group is not None, texts)
            for features in (*part.features.rows(), *part.items.features.rows()):
                self.add_features(group, features, of_query=False)
        for group, features in zip(lists.groups, lists.query_features.rows(), strict=True):
            self.add_features(group, features, of_query=True)

    @property
    def texts(self) -> set[str]:
        """The user's id, and the texts that only they have."""
        return {text for text in self._own if hash(text) not in self._others} | {
            _folded(self.group)
        }

    def is_personal(self, feature: str, value: str) -> bool:
        """Whether a feature's value names the user, as an id or an address does."""
        value, id_ = _folded(value), _folded(self.group)
        if hash(value) in self._others:
            return False
        # A short id may equal a size or a floor by chance.
        if len(id_) >= _SHORT_ID and re.search(rf"(?<![^\W_]){re.escape(id_)}(?![^\W_])", value):
            return True
        owners = self._owners[feature] or {}
        if owners.get(value) != self.group:
            return False
        return value == id_ or len(set(owners.values())) >= _FEWEST_USERS

    def pattern(self) -> re.Pattern[str]:
        """Finds the user in a log or a message, also where that is escaped or cut short."""
        starts = {text[:_QUOTED] for text in self.texts if len(text) >= _DISTINCTIVE}
        # "user-7" is not in "user-70", and an id such as "7" counts only where it stands by itself.
        is_short = len(self.group) < _SHORT_ID
        as_id = r"(?<![\w.]){}(?![\w.])" if is_short else r"{}(?![a-z0-9])"
        parts = {as_id.format(form) for form in _escaped(self.group)}
        for start in starts - {_folded(self.group)}:
            parts |= _escaped(start)
        return re.compile("|".join(parts), re.IGNORECASE)


def _escaped(text: str) -> set[str]:
    """Returns patterns for the text as it is, in a `repr`, in JSON, and in JSON within JSON."""
    once = json.dumps(text)[1:-1]
    return set(map(re.escape, (text, repr(text)[1:-1], once, json.dumps(once)[1:-1])))


def _folded(text: str) -> str:
    return text.strip().lower()
