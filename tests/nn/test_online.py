import synthetic
from pickrank import Ranker


def test_learning_online_forgets_a_preference_that_picks_no_longer_show(bundle_folder):
    """With the head as its own reference, even picks would leave its old preference in place."""
    ranker = Ranker.load(bundle_folder)
    query = synthetic.records(1)[0]["query"]
    results = ranker.rank(query, synthetic.catalogue()).results
    pair = [synthetic.catalogue()[result.index] for result in (results[0], results[-1])]

    def gap():
        scores = {result.id: result.score for result in ranker.rank(query, pair, samples=0).results}
        return scores[pair[0]["id"]] - scores[pair[1]["id"]]

    before = gap()
    for step in range(480):
        ranker.learn(query, pair, pair[step % 2]["id"])
    assert gap() < 0.75 * before
