import pytest
import torch

import synthetic
from synthetic import measure


def test_bf16_trains_as_well_as_fp32():
    records, test = synthetic.records(1000), synthetic.records(500, seed=1)
    fp32, bf16 = (
        synthetic.fit(records, precision=name, signals="basic") for name in ("fp32", "bf16")
    )
    assert not torch.equal(next(fp32.networks.parameters()), next(bf16.networks.parameters()))
    quality = [measure(model, test)["model"]["ndcg@10"] for model in (fp32, bf16)]
    assert quality[1] == pytest.approx(quality[0], abs=0.01)
