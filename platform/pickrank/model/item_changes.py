"""Giving a model other items: a whole catalogue, or the changes that were made while serving."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.embedding import embed_catalogue
from pickrank.data.feature_cleaning import catalogue_spellings, joined_spellings
from pickrank.data.packing import check_dim
from pickrank.data.whole_catalogue import catalogue_as_list
from pickrank.errors import InputError, quote
from pickrank.model.model import Model
from pickrank.schema.parsing import parse
from pickrank.schema.records import NO_CONTENT, Item, NamedItem
from pickrank.signals.counts import Counts
from pickrank.system.progress import log

# Each id's item as JSON would hold it. A removed one is kept, for the requests that still name it.
ItemChanges = Mapping[str, dict[str, Any]]
IS_REMOVED = "is_removed"


def with_items(model: Model, catalogue: Catalogue) -> Model:
    """Returns the model with that catalogue in place of its own."""
    model, items = _embedded(model, catalogue)
    return _knowing(model, items).with_catalogue(items).with_manifest(has_items_of_logs=False)


def with_changes(model: Model, changes: ItemChanges) -> Model:
    """Returns the model with those items. It keeps its index, so only they are encoded."""
    if not changes:
        return model
    try:
        changed, items = _checked(model, catalogue_of(changes))
    except InputError:  # They were accepted by a version that read other vectors or features.
        kept = {id_: item for id_, item in changes.items() if not _is_refused(model, {id_: item})}
        log.warning(
            f"{model} goes without {len(changes) - len(kept):,} live items that it cannot read"
        )
        changed, items = _checked(model, catalogue_of(kept))
    changed = _knowing(changed, items) if items else changed
    catalogue = changed_catalogue(model.catalogue, items, changes)
    return replace(changed, catalogue=catalogue, catalogue_std=None)


def changed_catalogue(old: Catalogue | None, items: Catalogue, changes: ItemChanges) -> Catalogue:
    """Returns the old items with the new ones in their place, and the removed ones retired."""
    parts = [replace(each, retired=0) for each in (old, items) if each is not None]
    retired = set(old.ids[len(old) :] if old is not None else ()).difference(items.ids)
    retired.update(id_ for id_, item in changes.items() if item.get(IS_REMOVED))
    return Catalogue.joined(parts).with_retired(retired)


def as_changes(model: Model, items: Sequence[NamedItem]) -> ItemChanges:
    """Checks items for the model. One with only features keeps all else that it has."""
    changes: dict[str, dict[str, Any]] = {}
    # Among such items, a new one with only features is a mistyped id.
    has_texts = model.catalogue and all(model.catalogue.contents.texts[:100])
    for number, item in enumerate(items):
        check_dim(f"items[{number}]", item.embedding, model.dim)
        if not item.id or item.id in changes:
            raise InputError(
                f"items[{number}]: needs an `id` that no other item of the request has"
            )
        own = _as_json(item.text, item.image and item.image.source, item.embedding, item.features)
        if item.is_bare and model.catalogue and item.id in model.catalogue.row_of:
            old = model.catalogue.contents[np.array([model.catalogue.row_of[item.id]])]
            # A vector stands for an image, which a model does not keep.
            vector = None if old.texts[0] is not None and not old.images[0] else old.embeddings[0]
            features = old.features.rows()[0] | (item.features or {})
            own = _as_json(old.texts[0], None, vector, features)
            # A feed of prices must not bring back what was removed.
            if item.features and model.catalogue.row_of[item.id] >= len(model.catalogue):
                own[IS_REMOVED] = True
        elif not own or (item.is_bare and has_texts):
            raise InputError(f"items[{number}]: {quote(item.id)} is new, and {NO_CONTENT}")
        changes[item.id] = own
    _checked(model, catalogue_of(changes))
    return changes


def catalogue_of(changes: ItemChanges) -> Catalogue:
    items = {id_: parse(Item, item, f"the item {quote(id_)}") for id_, item in changes.items()}
    return Catalogue(objects(items), Contents.of(list(items.values())))


def _as_json(text: str | None, image: Any, vector: bytes | None, features: Any) -> dict[str, Any]:
    encoded = (each and base64.b64encode(each).decode() for each in (image, vector))
    parts = zip(("text", "image", "embedding", "features"), (text, *encoded, features), strict=True)
    return {name: part for name, part in parts if part is not None}


def _checked(model: Model, catalogue: Catalogue) -> tuple[Model, Catalogue]:
    if not catalogue:
        return model, catalogue
    for vector in filter(None, catalogue.contents.embeddings):
        check_dim("", vector, model.dim)
    model, items = _embedded(model, catalogue)
    try:
        for signal in model.manifest.signals:
            signal.check_request(catalogue_as_list(items))
    except InputError as error:
        raise InputError(str(error).replace("candidates[", "items[")) from None
    return model, items


def _is_refused(model: Model, changes: ItemChanges) -> bool:
    try:
        _checked(model, catalogue_of(changes))
    except InputError:
        return True
    return False


def _embedded(model: Model, catalogue: Catalogue) -> tuple[Model, Catalogue]:
    model = model.with_manifest(
        spellings=joined_spellings(model.spellings, catalogue_spellings(catalogue))
    )
    catalogue = model.cleaning.catalogue(catalogue)
    return model, embed_catalogue(catalogue, model.manifest.encoder, model.embedder, model.dim)


def _knowing(model: Model, items: Catalogue) -> Model:
    """Returns the model with those items in its signals."""
    # Without counts, the promise could not tell a request with a new item from any other.
    is_blind = model.manifest.recipe.signals != "auto" and not model.manifest.signal(Counts)
    if is_blind and model.catalogue and items.current.row_of.keys() - model.catalogue.row_of.keys():
        model = model.with_calibration(promises=())
    return model.with_signals(signal.with_catalogue(items) for signal in model.manifest.signals)
