"""Moving an alias: forward if the gate agrees, or back."""

import getpass
import json
from dataclasses import replace
from datetime import UTC, datetime

from pickrank.data.position_bias import PositionBias
from pickrank.errors import PickrankError, first_line
from pickrank.evaluation.gate import empty_verdict, judge
from pickrank.evaluation.unseen_lists import unseen_sample, unseen_test_lists
from pickrank.ingest.options import Data, Reading
from pickrank.model.model import Model
from pickrank.registry.names import CHAMPION, ModelReference, check_alias, check_name
from pickrank.registry.tracking import RegistryError
from pickrank.registry.versions import Registry
from pickrank.schema.replies import ModelIdentity
from pickrank.schema.results import PromoteResult, RollbackResult, Verdict
from pickrank.system.storage import scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import disk_embedder, feedback_models, read_dataset


def promote(
    name: str,
    version: str,
    data: Data | None = None,
    reading: Reading | None = None,
    alias: str = CHAMPION,
    force: bool = False,
    position_bias: float | None = None,
) -> PromoteResult:
    """Has the gate compare a version with the champion, and moves the alias if it passes."""
    check_alias(alias)
    registry, embedder = Registry(), disk_embedder()

    def load(identity: ModelIdentity) -> Model:
        return replace(registry.model(identity), embedder=embedder)

    found = registry.resolve(ModelReference.parse(f"{name}/{version}"))
    candidate = load(found)
    bias = candidate.manifest.position_bias
    if position_bias is not None:
        bias = PositionBias.everywhere(position_bias)

    while True:  # Again only if another promotion got in first.
        reigning = registry.find(ModelReference(name))
        try:
            champion = load(reigning) if reigning else None
        except RegistryError:
            raise
        except PickrankError as error:
            verdict = empty_verdict(f"the champion cannot be loaded ({first_line(error)})")
        else:
            verdict = _verdict(registry, candidate, champion, data, reading or {}, bias)
        rival = reigning.version if reigning else None
        registry.tag(found, "pickrank.gate", json.dumps({**verdict, "champion_version": rival}))
        if force:
            when = datetime.now(UTC).isoformat(timespec="seconds")
            registry.tag(found, "pickrank.forced", f"by {getpass.getuser()} at {when}")
        promoted = verdict["passed"] or force
        if not promoted or registry.aliases(name).move(alias, found.version, {CHAMPION: rival}):
            return {
                "name": name,
                "version": found.version,
                "alias": alias,
                "promoted": promoted,
                **verdict,
                "champion_version": rival,
            }


def rollback(name: str, alias: str = CHAMPION) -> RollbackResult:
    """Moves an alias back to where it was before, with no gate."""
    check_name(name)
    check_alias(alias)
    left, version = Registry().aliases(name).roll_back(alias)
    return {"name": name, "version": version, "alias": alias, "previous_version": left}


def _verdict(
    registry: Registry,
    candidate: Model,
    champion: Model | None,
    data: Data | None,
    reading: Reading,
    bias: PositionBias,
) -> Verdict:
    """Judges on the user's data, or else on the test lists that the candidate's run stored."""
    models = [candidate, champion] if champion else [candidate]
    tests = [registry.test_lists(model.identity) for model in models]
    if data is None:
        lists = unseen_test_lists(candidate, champion, tests[0]) if tests[0] else None
    else:
        with limited_threads(), scratch_folder() as spill:
            dataset = read_dataset(data, reading, spill, "measure", candidate)
            lists = unseen_sample(models, tests, dataset, bool(feedback_models(data)))
    return judge(candidate, champion, lists, bias, champions_lists=tests[-1])
