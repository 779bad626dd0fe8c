"""Moving an alias, if the gate agrees."""

import getpass
import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pickrank.data.cache import DiskCache
from pickrank.data.readers import Data, read_lists
from pickrank.evaluation.gate import judge
from pickrank.registry.names import CHAMPION, ModelReference, check_alias
from pickrank.registry.versions import Registry
from pickrank.scoring import Scorer


def promote(
    name: str, version: str, data: Data | None = None, alias: str = CHAMPION, force: bool = False
) -> dict[str, Any]:
    """Returns the gate's comparison, and under "promoted" whether the alias moved."""
    check_alias(alias)
    registry = Registry()
    found = registry.resolve(ModelReference.parse(f"{name}/{version}"))
    candidate = Scorer(registry.bundle(found))
    reigning = registry.find(ModelReference(name))
    champion = Scorer(registry.bundle(reigning)) if reigning else None
    lists = registry.test_lists(found) if data is None else read_lists(data, candidate.dim)
    verdict = judge(candidate, champion, lists, DiskCache.at_home())

    comparison = asdict(verdict) | {"champion_version": reigning and reigning.version}
    registry.tag(found, "pickrank.gate", json.dumps(comparison))
    if force:
        when = datetime.now(UTC).isoformat(timespec="seconds")
        registry.tag(found, "pickrank.forced", f"by {getpass.getuser()} at {when}")
    if promoted := verdict.passed or force:
        registry.set_alias(found, alias)
    identity = {"name": name, "version": found.version, "alias": alias}
    return identity | {"promoted": promoted} | comparison
