import numpy as np
import pytest

import synthetic
from common import TEXT_QUERY
from pickrank import InputError, Ranker
from pickrank.stored.bundle import save_bundle
from pretrained import CROSS_ENCODER
from synthetic import measure


@pytest.mark.slow
def test_a_cross_encoder_base_is_remembered_and_applied(support, tmp_path):
    from sentence_transformers import CrossEncoder

    save_bundle(synthetic.fit(support[:30], base=CROSS_ENCODER, epochs=0), tmp_path / "bundle")
    ranker = Ranker.load(tmp_path / "bundle")
    shown = sorted({candidate["text"] for record in support for candidate in record["candidates"]})
    expected = [
        result["corpus_id"] for result in CrossEncoder(CROSS_ENCODER).rank(TEXT_QUERY, shown)
    ]
    assert [result.index for result in ranker.rank(TEXT_QUERY, shown).results] == expected
    with pytest.raises(InputError, match="has no `text`, which the base ranker"):
        ranker.rank(np.ones(384), shown)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 0), (1e12, -1e13)])
def test_base_scores_of_any_scale_are_the_base(scale, shift):
    def scored(seed):
        rng = np.random.default_rng(seed)
        records = synthetic.records(400, seed)
        for record in records:
            for candidate in record["candidates"]:
                hint = 3 * (candidate["id"] in record["chosen"]) + rng.normal()
                candidate["base_score"] = hint * scale + shift
        return records

    model = synthetic.fit(scored(0))
    summary = measure(model, scored(1))
    assert summary["base_ranker"] == "base_score"
    assert summary["base"]["top1"] > 0.9
    assert summary["model"]["ndcg@10"] > summary["base"]["ndcg@10"] - 0.003
    with pytest.raises(InputError, match=r"record 1.*candidates\[0\]: has no `base_score`"):
        measure(model, synthetic.records(3))
