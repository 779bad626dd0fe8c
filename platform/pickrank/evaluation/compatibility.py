"""Whether the requests that a champion answers today would still be answered rightly."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor

from pickrank.data.columns import is_none
from pickrank.data.contents import Contents
from pickrank.data.lists import Lists
from pickrank.errors import quote
from pickrank.model.model import Model
from pickrank.schema.features import decoded
from pickrank.schema.records import ROLES, Role
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History

_SAME_VECTOR_COSINE = 0.9999
# A version needs a feature that is missing from less than this share of its training data.
_NEEDED_BELOW = 0.5


@dataclass
class Compatibility:
    """What would change for a champion's clients if another version took its place."""

    # What would make every request of some kind fail, and what would affect only some.
    breaks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Why ready vectors that suit the champion would be ranked wrongly, with no error.
    other_space: str | None = None
    # Both take ready vectors alone, and nothing shows that one encoder made those of both.
    space_is_unknown: bool = False


def compatibility(version: Model, champion: Model, its_lists: Lists | None) -> Compatibility:
    """Compares two models. `its_lists` are the champion's test lists, as its clients send them."""
    new, old, found = version.manifest, champion.manifest, Compatibility()
    if (dim := new.shapes.embedding_dim) != old.shapes.embedding_dim:
        found.breaks.append(f"vectors now need {dim} numbers, not {old.shapes.embedding_dim}")
    elif not old.encoder and old.base.kind != "none" and not _share_a_vector(version, champion):
        if new.encoder:
            found.other_space = f"are not known to come from its encoder, {new.encoder.name}"
        else:
            found.space_is_unknown = True
    if old.encoder and not new.encoder:
        found.breaks.append("it has no encoder for text")
    elif old.encoder and new.encoder and new.encoder.frozen != old.encoder.frozen:
        if not its_lists:
            found.other_space = f"(if any do) come from {old.encoder.name}, not from its encoder"
        elif _has_bare_vectors(its_lists):
            found.other_space = f"come from {old.encoder.name}, not from its {new.encoder.name}"
        else:
            found.warnings.append(
                f"its encoder, which ready vectors must match, is now {new.encoder.name}"
            )
    if new.encoder and new.encoder.tuned and not (old.encoder and old.encoder.tuned):
        sends_vectors = not (old.encoder and its_lists) or is_none(its_lists.queries.inputs).any()
        changes = found.breaks if sends_vectors else found.warnings
        changes.append("its encoder is tuned, so a query needs its text and not only a vector")
    for column in new.needs:
        if column not in old.needs:
            who = "request" if column.level == "list" else "candidate"
            # The clients of most models send texts anyway, so only some of them would fail.
            changes = found.warnings if column is Contents.texts else found.breaks
            changes.append(f"every {who} now needs `{column.field}`")
    found.breaks += _changed_features(version, champion, its_lists)
    if old.takes_no_query and not new.takes_no_query:
        found.breaks.append("every request now needs a `query`")
    if new.signal(History) and not old.signal(History):
        found.warnings.append("it ranks better with a `history`, or with a `group` and --feedback")
    if champion.catalogue and not version.catalogue:
        found.breaks.append("it has no catalogue")
    elif champion.catalogue and version.catalogue:  # noqa: SIM102
        if gone := sorted(champion.catalogue.row_of.keys() - version.catalogue.row_of.keys()):
            found.warnings.append(f"{len(gone):,} ids have left the catalogue, such as {gone[0]!r}")
    return found


def _changed_features(version: Model, champion: Model, its_lists: Lists | None) -> list[str]:
    """Describes the features that the version needs and clients do not send, or send otherwise.

    A request may lack any feature. But if most training lists had one, the version was neither
    trained nor judged without it.
    """
    new, old = (model.manifest.signal(Fields) or Fields() for model in (version, champion))
    changes = []
    for side, features, earlier in (
        ("query", new.of_query, old.of_query),
        ("candidate", new.of_candidate, old.of_candidate),
    ):
        kinds = {feature.name: feature.kind for feature in earlier}
        available = set(kinds)
        if side == "candidate":
            available = (available - _names_in_catalogue(champion)) | _names_in_catalogue(version)
        if its_lists:
            sent = its_lists.queries.features if side == "query" else its_lists.features
            available |= _names_in(sent)
        for feature in features:
            name = quote(feature.name)
            if feature.name not in available and feature.missing_share < _NEEDED_BELOW:
                changes.append(f"every {side} now needs the feature {name}")
            elif kinds.get(feature.name, feature.kind) not in (feature.kind, *feature.accepted):
                changes.append(
                    f"the feature {name} is now a {feature.kind}, not a {kinds[feature.name]}"
                )
    return changes


def _names_in_catalogue(model: Model) -> set[str]:
    return _names_in(model.catalogue.contents.features) if model.catalogue else set()


def _names_in(features: Iterable[str | None]) -> set[str]:
    return {name for each in set(features) for name in decoded(each)}


def _share_a_vector(first: Model, second: Model) -> bool:
    """Whether both trained on some vector. Two encoders never give the same one."""

    def own(model: Model, role: Role) -> Tensor:
        # A continued model also holds its parent's vectors, which show nothing.
        return model.novelty[role].examples[: model.manifest.own_examples.get(role)]

    cosines = (own(first, role) @ own(second, role).T for role in ROLES)
    return any(bool((each > _SAME_VECTOR_COSINE).any()) for each in cosines)


def _has_bare_vectors(lists: Lists) -> bool:
    return any(is_none(side.inputs).any() for side in (lists.queries, lists.items))
