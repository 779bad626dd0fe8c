"""Moving an alias: forward if the gate agrees, or back."""

import getpass
import json
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.data.dataset import fingerprint
from pickrank.data.embedding import for_encoder
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists, Sample
from pickrank.data.position_bias import PositionBias
from pickrank.data.readers.options import Data, Reading
from pickrank.data.splits import TEST
from pickrank.errors import PickrankError, first_line
from pickrank.evaluation.gate import MIN_LISTS, TEST_SAMPLE, Contender, Verdict, judge, unseen_by
from pickrank.model.model import Responder
from pickrank.model.scoring import Scorer
from pickrank.registry.names import CHAMPION, ModelReference, check_alias, check_name
from pickrank.registry.tracking import RegistryError
from pickrank.registry.versions import Registry, Version
from pickrank.system.progress import log
from pickrank.system.storage import scratch_folder
from pickrank.workflows.inputs import disk_embedder, feedback_models, read_corpus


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
    bias = candidate.bundle.manifest.position_bias
    if position_bias is not None:
        bias = PositionBias.everywhere(position_bias)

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
            tests = [registry.test_lists(each) for each in (found, reigning) if each]
            if data is None:
                lists = tests[0] and _unseen_test_lists(contenders, tests[0])
            else:
                lists = _unseen_sample(contenders, tests, data, reading or {}, candidate)
            champion = contenders[1].scorer if reigning else None
            verdict = judge(candidate.scorer, champion, lists, bias, tests[-1])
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


def _unseen_test_lists(contenders: list[Contender], lists: Lists) -> Lists:
    """The candidate's stored test lists, less the champion's training lists if enough remain."""
    lists = lists.with_choice()
    keys = contenders[0].scorer.bundle.ledger.as_test_lists(ListKeys.of([lists]))
    by_each = np.array([unseen_by(each, keys, True) for each in contenders])
    by_all = np.asarray(by_each.all(axis=0))
    if by_all.sum() < MIN_LISTS <= by_each[0].sum():
        log.warning(
            f"The champion was split in another way, and surely never saw only {by_all.sum()} of "
            "the test lists. The gate uses the others too, which favours the champion"
        )
        return lists.where(by_each[0])
    return lists.where(by_all)


def _unseen_sample(
    contenders: list[Contender],
    tests: list[Lists | None],
    data: Data,
    reading: Reading,
    model: Responder,
) -> Lists:
    sample = Sample(*TEST_SAMPLE)
    with scratch_folder() as spill:
        corpus = read_corpus(data, reading, spill, model)
        hashes = np.concatenate([lists.hashes()[lists.offers_choice] for lists in corpus])
        source, keys = fingerprint([hashes]), ListKeys.of(corpus)
        is_unseen = np.ones(len(keys), bool)
        for each, test in zip(contenders, tests, strict=True):
            # Data that holds nearly all of a model's test lists is its log, perhaps grown since.
            is_own = (
                bool(feedback_models(data))
                or source == each.scorer.bundle.manifest.data_fingerprint
                or bool(test and np.isin(test.hashes(), hashes).mean() > 0.9)
            )
            is_unseen &= unseen_by(each, keys, is_own)
        if left_out := int((~is_unseen).sum()):
            log.info(f"The gate leaves out {left_out:,} lists that a model may have been fitted on")
        _warn_of_repeats(contenders[0], keys, is_unseen)
        for lists in corpus:
            usable = np.flatnonzero(lists.offers_choice)
            own, is_unseen = np.split(is_unseen, [len(usable)])
            sample.add(for_encoder(lists, model.bundle.manifest.encoder), usable[own])
    return sample.lists


def _warn_of_repeats(candidate: Contender, keys: ListKeys, is_used: NDArray[np.bool_]) -> None:
    ledger = candidate.scorer.bundle.ledger
    if repeats := int((is_used & ledger.holds(keys) & (ledger.splits_of(keys) != TEST)).sum()):
        log.warning(
            f"{repeats:,} undated lists equal lists that the version was fitted on. They count as "
            "new traffic, so if they were copied from its data, they flatter it"
        )
