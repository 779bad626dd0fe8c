from collections import Counter

import pytest

from common import post_rank
from pickrank.feedback.export import feedback_records
from servers import api_client


def test_logged_propensities_are_the_real_chances(bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        firsts = Counter(post_rank(client, explore=0.8)[1][0] for _ in range(500))
    for record in list(feedback_records("test"))[:20]:
        chances = {c["id"]: c["propensity"] for c in record["candidates"]}
        assert chances == pytest.approx({id_: firsts[id_] / 500 for id_ in chances}, abs=0.1)
        assert sum(chances.values()) == pytest.approx(1)
    assert len(firsts) > 1
