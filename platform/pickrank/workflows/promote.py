"""Moving an alias: forward if the gate agrees, or back."""

import getpass
import json
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pickrank.data.corpus import fingerprint
from pickrank.data.formats.options import Data, Reading
from pickrank.data.lists import Lists, Sample
from pickrank.errors import PickrankError, first_line
from pickrank.evaluation.gate import Contender, Verdict, judge, unseen_by
from pickrank.registry.names import CHAMPION, ModelReference, check_alias, check_name
from pickrank.registry.store import RegistryError
from pickrank.registry.versions import Registry, Version
from pickrank.responder import Responder
from pickrank.scoring import Scorer
from pickrank.storage import scratch_folder
from pickrank.workflows.inputs import disk_embedder, feedback_model, read_corpus

_GATE_SAMPLE = 20_000, 300_000


def promote(
    name: str,
    version: str,
    data: Data | None = None,
    reading: Reading | None = None,
    alias: str = CHAMPION,
    force: bool = False,
    position_bias: float | None = None,
) -> dict[str, Any]:
    """Returns the gate's comparison, and under "promoted" whether the alias moved."""
    check_alias(alias)
    registry = Registry()
    found = registry.resolve(ModelReference.parse(f"{name}/{version}"))
    candidate = Responder(registry.bundle(found), name, found.version, disk_embedder())
    if position_bias is None:
        position_bias = candidate.bundle.manifest.recipe.get("position_bias", 0)

    while True:  # Again only if another promotion got in first.
        reigning = registry.find(ModelReference(name))
        contenders = [Contender(candidate.scorer, found.created)]
        try:
            contenders += [_contender(registry, reigning, candidate)] if reigning else []
        except RegistryError:
            raise
        except PickrankError as error:
            verdict = Verdict(reason=f"the champion cannot be loaded ({first_line(error)})")
        else:
            if data is None:
                lists = registry.test_lists(found)
                lists = lists and lists.where(_unseen(contenders, lists, [True] * len(contenders)))
            else:
                tests = [registry.test_lists(each) for each in (found, reigning) if each]
                lists = _unseen_sample(contenders, tests, data, reading or {}, candidate)
            champion = contenders[1].scorer if reigning else None
            verdict = judge(candidate.scorer, champion, lists, position_bias)
        rival = reigning.version if reigning else None
        comparison = verdict.as_dict() | {"champion_version": rival}
        registry.tag(found, "pickrank.gate", json.dumps(comparison))
        if force:
            when = datetime.now(UTC).isoformat(timespec="seconds")
            registry.tag(found, "pickrank.forced", f"by {getpass.getuser()} at {when}")
        promoted = verdict.passed or force
        if not promoted or registry.aliases(name).move(alias, found.version, {CHAMPION: rival}):
            identity = {"name": name, "version": found.version, "alias": alias}
            return identity | {"promoted": promoted} | comparison


def rollback(name: str, alias: str = CHAMPION) -> dict[str, Any]:
    check_name(name)
    check_alias(alias)
    left, version = Registry().aliases(name).roll_back(alias)
    return {"name": name, "version": version, "alias": alias, "previous_version": left}


def _contender(registry: Registry, version: Version, beside: Responder) -> Contender:
    return Contender(Scorer(registry.bundle(version), beside.scorer.embedder), version.created)


def _unseen(contenders: list[Contender], lists: Lists, is_own: list[bool]) -> np.ndarray:
    masks = [unseen_by(each, lists, own) for each, own in zip(contenders, is_own, strict=True)]
    return np.asarray(np.all(masks, axis=0) & lists.offers_choice)


def _unseen_sample(
    contenders: list[Contender],
    tests: list[Lists | None],
    data: Data,
    reading: Reading,
    model: Responder,
) -> Lists:
    sample = Sample(*_GATE_SAMPLE)
    with scratch_folder() as spill:
        corpus = read_corpus(data, reading, spill, model)
        source = fingerprint(lists.hashes()[lists.offers_choice] for lists in corpus)
        given = np.concatenate([lists.content_hashes() for lists in corpus])
        # Data that holds most of a model's test lists is its log, perhaps grown since.
        is_own = [
            feedback_model(data) is not None
            or source == each.scorer.bundle.manifest.data_fingerprint
            or bool(test and np.isin(test.content_hashes(), given).mean() > 0.5)
            for each, test in zip(contenders, tests, strict=True)
        ]
        for lists in corpus:
            sample.add(lists, np.flatnonzero(_unseen(contenders, lists, is_own)))
    return sample.lists
