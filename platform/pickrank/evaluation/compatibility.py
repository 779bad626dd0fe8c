"""Whether the requests that a champion answers today would still be answered rightly."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import is_none
from pickrank.data.contents import Contents
from pickrank.data.lists import Lists
from pickrank.data.whole_catalogue import catalogue_as_list
from pickrank.errors import InputError, quote
from pickrank.model.answering import make_reply
from pickrank.model.model import Model
from pickrank.schema.records import ROLES, Role
from pickrank.schema.requests import DEFAULT_OPTIONS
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
    # The parts of a request that the champion reads, and the version would ignore.
    ignored: list[str] = field(default_factory=list)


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
            is_sent = column is Contents.texts and _sends_texts(champion, its_lists)
            changes = found.warnings if is_sent else found.breaks
            changes.append(f"every {who} now needs `{column.field}`")
    found.breaks += _changed_features(version, champion, its_lists)
    if old.takes_no_query and not new.takes_no_query:
        found.breaks.append("every request now needs a `query`")
    if new.signal(History) and not old.signal(History):
        found.warnings.append("it ranks better with a `history`, or with a `group` and --feedback")
    for name in sorted(set(new.left_out_features) & set(old.recipe.trusted_features)):
        found.breaks.append(f"it leaves out the feature {quote(name)}, which the champion trusts")
    found.ignored = sorted(old.feature_names - new.feature_names - set(new.left_out_features))
    if old.signal(History) and not new.signal(History):
        found.ignored.append("history")
    if its_lists and _needs_content(version, its_lists):
        found.breaks.append("a candidate now needs more than `features`")
    if champion.catalogue:
        _compare_catalogues(found, version, champion, champion.catalogue)
    if its_lists and (error := _new_error(version, its_lists, champion, its_lists)):
        found.breaks.append(f"it refuses the champion's own test lists ({error})")
    return found


def lost_fields(version: Model, champion: Model, one_list: Lists) -> list[str]:
    """Describes the fields of the champion's reply that the version's leaves empty."""
    lost = _filled_fields(champion, one_list) - _filled_fields(version, one_list)
    if not version.manifest.recipe.no_pick:
        lost.discard("no_pick")
    cures = {"no_pick": "; train on lists with no pick too, or give it up with `no_pick: false`"}
    return [
        f"its replies lack `{name}`, which the champion's have{cures.get(name, '')}"
        for name in sorted(lost)
    ]


def _filled_fields(model: Model, one_list: Lists) -> set[str]:
    ranking = model.rank(model.featurise(one_list := model.embed(one_list)), for_reply=True)
    reply = make_reply(model, one_list, ranking, DEFAULT_OPTIONS).model_dump(exclude_none=True)
    # A note is there only if something is amiss.
    return {*reply["results"][0], *reply["uncertainty"]} - {"note"}


def _compare_catalogues(
    found: Compatibility, version: Model, champion: Model, old: Catalogue
) -> None:
    if not (new := version.catalogue):
        found.breaks.append("it has no catalogue")
        return
    if gone := sorted(old.row_of.keys() - new.row_of.keys()):
        found.breaks.append(
            f"it does not know {len(gone):,} of the champion's ids, such as {quote(gone[0])}; "
            "train it again, or `register` the champion with its --catalogue"
        )
        return
    if retired := sorted(old.current.row_of.keys() - new.current.row_of.keys()):
        found.warnings.append(
            f"{len(retired):,} items are retired, such as {quote(retired[0])}, and rank only "
            "where a request names them"
        )
    if version.retrieves and not champion.retrieves:
        found.warnings.append("a request without `candidates` now gets only the retrieved items")
    same_ids = new[np.array([new.row_of[id_] for id_ in old.ids])]
    if error := _new_error(version, catalogue_as_list(same_ids), champion, catalogue_as_list(old)):
        found.breaks.append(f"it refuses an item of its own catalogue ({error})")


def _new_error(version: Model, lists: Lists, champion: Model, its_lists: Lists) -> str | None:
    """Returns why the version would refuse those lists as requests, if the champion takes its."""

    def error(model: Model, requests: Lists) -> str | None:
        try:
            for signal in model.manifest.signals:
                signal.check_request(model.cleaning.lists(requests))
        except InputError as refusal:
            return str(refusal)
        return None

    return None if error(champion, its_lists) else error(version, lists)


def _needs_content(version: Model, lists: Lists) -> bool:
    """Whether some candidate has only features, though the version reads none and lacks its id."""
    if (fields := version.manifest.signal(Fields)) and fields.of_candidate:
        return False
    known = version.catalogue.row_of if version.catalogue else {}
    return any(id_ not in known for id_ in lists.ids[lists.items.is_empty[lists.item_of]])


def _sends_texts(champion: Model, its_lists: Lists | None) -> bool:
    if not its_lists:
        return bool(champion.manifest.encoder)
    return not any(is_none(side.texts).any() for side in (its_lists.queries, its_lists.items))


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
            available.update(sent.names)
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
    return set(model.catalogue.current.contents.features.names) if model.catalogue else set()


def _share_a_vector(first: Model, second: Model) -> bool:
    """Whether both trained on some vector. Two encoders never give the same one."""

    def own(model: Model, role: Role) -> Tensor:
        # A continued model also holds its parent's vectors, which show nothing.
        return model.novelty[role].examples[: model.manifest.own_examples.get(role)]

    cosines = (own(first, role) @ own(second, role).T for role in ROLES)
    return any(bool((each > _SAME_VECTOR_COSINE).any()) for each in cosines)


def _has_bare_vectors(lists: Lists) -> bool:
    return any(is_none(side.inputs).any() for side in (lists.queries, lists.items))
