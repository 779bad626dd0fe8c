import json
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow


def test_rollback_walks_back_through_concurrent_and_outside_moves(
    register, untrained, cli, mlflow_client
):
    from pickrank.workflows.promote import promote

    versions = [register(untrained) for _ in range(5)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda v: promote("shop", v, force=True), versions[:4]))
    mlflow_client.set_registered_model_alias("shop", "champion", "5")
    walked = [json.loads(cli("rollback", "shop", "--json").out)["version"] for _ in range(4)]
    replaced = {result["version"]: result["champion_version"] for result in results}
    assert [replaced[version] for version in walked] == [*walked[1:], None]
    assert "no earlier champion" in cli("rollback", "shop").err


def test_a_challenger_ends_when_it_wins_or_is_withdrawn(register, untrained, cli, mlflow_client):
    def aliases():
        return {a: str(v) for a, v in mlflow_client.get_registered_model("shop").aliases.items()}

    for alias in ("champion", "challenger", "challenger"):
        cli("promote", "shop", register(untrained), "--alias", alias, "--force")
    assert "shop/3 is no longer challenger" in cli("rollback", "shop", "--alias=challenger").out
    assert aliases() == {"champion": "1"}
    for alias in ("challenger", "champion"):
        cli("promote", "shop", 2, "--alias", alias, "--force")
    assert aliases() == {"champion": "2"}
