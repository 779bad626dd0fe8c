"""The fields of a record or a request that pickrank does not use, and what they probably meant."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pickrank.errors import quote
from pickrank.schema.fields import is_sequence, values_in

_MOST_NOTES = 10
# What other rerankers and data sets call the candidates.
_OTHER_NAMES_OF_CANDIDATES = frozenset(
    {"documents", "docs", "texts", "passages", "items", "results", "hits", "options", "choices"}
)
_OTHER_NAMES_OF_QUERY = frozenset(
    {"q", "question", "prompt", "text", "input", "search", "search_term", "utterance", "message"}
)
_OTHER_NAMES_OF_GROUP = frozenset({"user", "user_id", "customer_id", "session_id"})


def probably_meant(name: str, known: Collection[str]) -> str | None:
    """Returns the known name that `name` is a misspelling of, if there is one."""
    if "group" in known and name in _OTHER_NAMES_OF_GROUP:
        return "group"
    close = get_close_matches(name[:100].casefold(), known, n=1, cutoff=0.8)
    return close[0] if close else None


def names_within(value: Any) -> list[str]:
    """Lists the fields of an object, or those of all the objects in a list, each once."""
    names: dict[Any, Any] = {}
    for each in values_in(value):
        if isinstance(each, dict):
            names.update(each)
    return list(map(str, names))


def check_candidates_are_left_out(cells: Mapping[Any, Any]) -> None:
    """Raises a ValueError if a list without `candidates` seems to have them under another name.

    The whole catalogue would be ranked in their place.
    """
    for name, value in cells.items():
        if is_sequence(value) and (
            name in _OTHER_NAMES_OF_CANDIDATES or probably_meant(str(name), ["candidates"])
        ):
            raise ValueError(f"has {quote(name)} but no `candidates`; give the list that name")


def check_query_is_left_out(cells: Mapping[Any, Any]) -> None:
    """Raises a ValueError if a list without a `query` seems to have one under another name."""
    for name, value in cells.items():
        if name in ("query", "query_id") or not isinstance(value, str):
            continue
        if (
            name in _OTHER_NAMES_OF_QUERY
            or "query" in str(name)
            or probably_meant(str(name), ["query"])
        ):
            raise ValueError(f"has {quote(name)} but no `query`; give the query that name")


def notes_on_unused(objects: Iterable[tuple[str, Any, Collection[str]]]) -> list[str]:
    """Returns a sentence for each unused field of a request, up to ten.

    Each of `objects` is a path such as "candidates[].", the value there, and its known fields.
    """

    def notes() -> Iterator[str]:
        for path, value, known in objects:
            for name in names_within(value):
                if name not in known:
                    meant = probably_meant(name, known)
                    hint = f"; did you mean {meant!r}?" if meant else ""
                    yield f"the field {quote(path + name)} is not used{hint}"

    return [note for _, note in zip(range(_MOST_NOTES), notes(), strict=False)]
