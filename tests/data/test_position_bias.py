import numpy as np

import synthetic
from synthetic import measure


def test_correcting_for_position_recovers_what_a_bad_order_hid():
    """The log showed each list in one fixed order of items, and lower places were seldom seen."""
    rng = np.random.default_rng(0)
    logged = []
    for record in synthetic.records(6000, lengths=(8, 9)):
        shown = sorted(record["candidates"], key=lambda candidate: candidate["id"])
        place = 1 + [candidate["id"] for candidate in shown].index(record["chosen"][0])
        if rng.random() < place**-2.0:
            logged.append(record | {"candidates": shown})
    test = synthetic.records(500, seed=1, lengths=(8, 9))
    naive = measure(synthetic.fit(logged, position_bias=0, adapter_epochs=0), test)
    corrected = measure(synthetic.fit(logged, position_bias=2, adapter_epochs=0), test)
    assert corrected["model"]["ndcg@10"] > naive["model"]["ndcg@10"] + 0.02
