import numpy as np
from sklearn.kernel_ridge import KernelRidge

import synthetic
from pickrank.signals.memory import Memory


def classes(count, seed=0):
    """Each query is near one of 20 centres, and the candidates' vectors say nothing of that."""
    centres = np.random.default_rng(5).normal(size=(20, synthetic.DIM))
    random, items = np.random.default_rng(seed), synthetic.catalogue()[:20]
    return [
        {
            "query": centres[pick] + random.normal(0, 0.4, synthetic.DIM),
            "candidates": items,
            "chosen": [f"i{pick}"],
        }
        for pick in random.integers(20, size=count)
    ]


def test_the_regression_is_scikit_learns():
    plan, fresh = synthetic.plan(classes(200)), synthetic.embedded(classes(5, seed=1))
    memory = plan.manifest.signal(Memory)
    seen = plan.samples["heads"]

    def centred(lists):
        vectors = lists.queries.matrix()[lists.query_of] - memory.centre.values
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    # On unit vectors, exp((cosine − 1) / 0.5) is exp(−distance²).
    oracle = KernelRidge(alpha=0.3, kernel="rbf", gamma=1).fit(
        centred(seen), seen.labels.reshape(-1, 20)
    )
    values = memory.compute(fresh, {}).numpy()
    np.testing.assert_allclose(values[:, 3] / 4, oracle.predict(centred(fresh)).ravel(), atol=2e-3)


def test_a_few_lists_are_enough():
    model = synthetic.fit(classes(200), epochs=1, adapter_epochs=0)
    measured = synthetic.measure(model, classes(300, seed=1))
    assert measured["base"]["top1"] < 0.2
    assert measured["model"]["top1"] > 0.9
