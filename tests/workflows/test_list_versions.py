import json

import pytest

from common import post_pick, post_rank
from servers import api_client


@pytest.mark.slow
def test_models_flags_a_promise_that_live_traffic_breaks(model, register, cli):
    register(model)
    with api_client("shop/1", feedback=True) as client:
        for _ in range(20):
            request_id, shown = post_rank(client, precision=0.5)
            post_pick(client, request_id, shown[-1])
    (version,) = json.loads(cli("models", "shop", "--json").out)["versions"]
    assert version["recent"]["precision"]["rate"] == 0
    lines = cli("models", "shop").out.splitlines()
    assert [line.split()[3] for line in lines if "BROKEN" in line] == ["precision", "coverage"]
