from collections import Counter
from dataclasses import replace

import pytest

import synthetic
from common import feedback_records, post_rank
from pickrank.ranker import Ranker
from pickrank.schema.replies import ModelIdentity, RankReply
from servers import api_client


def test_logged_propensities_are_the_real_chances(bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        firsts = Counter(post_rank(client, explore=0.8)[1][0] for _ in range(500))
    for record in list(feedback_records("test"))[:20]:
        chances = dict(zip(record["shown"], record["lists"].propensities, strict=True))
        assert chances == pytest.approx({id_: firsts[id_] / 500 for id_ in chances}, abs=0.1)
        assert sum(chances.values()) == pytest.approx(1)
    assert len(firsts) > 1


def test_a_reply_names_its_model_by_name_and_version_alone(model):
    registered = replace(model, identity=ModelIdentity(name="shop", version="3", created=1e9))
    reply = Ranker(registered).rank(synthetic.ITEMS[0], synthetic.ITEMS[1:3])
    assert reply.model_dump()["model"] == {"name": "shop", "version": "3"}
    assert RankReply.model_validate(reply.model_dump()) == reply
