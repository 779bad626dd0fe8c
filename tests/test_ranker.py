import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic
from common import REQUEST
from pickrank import InputError, Ranker

LIST_OF_EIGHT = synthetic.records(1, seed=5, lengths=(8, 9))[0]
QUERY, CANDIDATES = LIST_OF_EIGHT["query"], LIST_OF_EIGHT["candidates"]


def by_id(reply):
    return {result.id: result.model_dump(exclude={"index"}) for result in reply.results}


@pytest.mark.parametrize("exact", [False, True])
def test_a_reply_agrees_with_itself(ranker, exact):
    reply = ranker.rank(QUERY, CANDIDATES, exact=exact)
    scores = [result["score"] for result in reply.results]
    probabilities = [result["probability"] for result in reply.results]
    assert scores == sorted(scores, reverse=True)
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    assert reply.uncertainty.confidence == probabilities[0]
    shortlist = reply.uncertainty.shortlist
    assert shortlist == [result.id for result in reply.results[: len(shortlist)]]
    for rank, result in enumerate(reply.results, 1):
        assert CANDIDATES[result.index]["id"] == result.id
        assert result.rank_interval[0] <= rank <= result.rank_interval[1]
        assert result.score_std > 0
        assert result.probability_interval[0] < result.probability < result.probability_interval[1]


@given(candidates=st.permutations(CANDIDATES), exact=st.booleans())
def test_the_order_of_candidates_changes_no_number(ranker, candidates, exact):
    first, second = (ranker.rank(QUERY, shown, exact=exact) for shown in (CANDIDATES, candidates))
    assert by_id(first) == by_id(second)
    assert first.uncertainty == second.uncertainty


def test_the_seed_moves_the_samples_and_not_the_scores(ranker):
    first, second = (ranker.rank(QUERY, CANDIDATES, seed=seed).results[0] for seed in (0, 1))
    assert first.score == second.score
    assert first.score_std != second.score_std


def test_no_samples_gives_scores_only(ranker):
    reply = ranker.rank(QUERY, CANDIDATES, samples=0)
    assert reply.uncertainty is reply.results[0].probability is None
    assert reply.results[0].score == ranker.rank(QUERY, CANDIDATES).results[0].score


def test_top_n_cuts_the_results_and_changes_nothing_else(ranker):
    whole = ranker.rank(QUERY, CANDIDATES, top_n=100)
    top = ranker.rank(QUERY, CANDIDATES, top_n=2)
    assert len(whole.results) == 8
    assert top.results == whole.results[:2]
    assert top.uncertainty == whole.uncertainty


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("count", [1, 4])
def test_identical_candidates_share_everything(ranker, count, exact):
    reply = ranker.rank(QUERY, [synthetic.ITEMS[0]] * count, exact=exact)
    assert [result.probability for result in reply.results] == pytest.approx([1 / count] * count)
    assert [result.rank_interval for result in reply.results] == [[1, count]] * count
    assert len(reply.uncertainty.shortlist) == count


def test_numpy_input_and_huge_values(ranker):
    plain = ranker.rank(synthetic.ITEMS[0], synthetic.ITEMS[1:5])
    huge = ranker.rank(synthetic.ITEMS[0] * 1e300, synthetic.ITEMS[1:5] * 1e-300)
    expected = [result.probability for result in plain.results]
    assert [result.probability for result in huge.results] == pytest.approx(expected, abs=1e-4)


def test_a_higher_coverage_never_shortens_the_shortlist(ranker):
    replies = [ranker.rank(QUERY, CANDIDATES, coverage=c) for c in (0.1, 0.5, 0.9, 0.99, 0.9999)]
    sizes = [len(reply.uncertainty.shortlist) for reply in replies]
    assert sizes == sorted(sizes)
    assert sizes[0] == 1
    assert sizes[-1] == 8
    assert replies[-2].uncertainty.note is None
    assert "needs 9,999 calibration lists" in replies[-1].uncertainty.note


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"query": "words"}, "query: has only text, but the model was trained on ready vectors"),
        ({"query": [1, 2]}, "query.embedding: has 2 numbers, but the model takes 12"),
        ({"query": np.zeros(12)}, "is all zeros"),
        ({"query": np.full(12, np.inf)}, "NaN or an infinity"),
        ({"candidates": []}, "at least 1 item"),
        ({"top_n": 0}, "top_n: Input should be greater than or equal to 1"),
        ({"coverage": 1}, "coverage: Input should be less than 1"),
        ({"samples": 4097}, "limit of 4,096"),
        ({"candidates": [QUERY] * 1000, "exact": True}, "limit of 250,000"),
    ],
)
def test_a_bad_request_names_its_cause(ranker, change, cause):
    with pytest.raises(InputError, match=cause):
        ranker.rank(**{"query": QUERY, "candidates": CANDIDATES} | change)


def test_a_ranker_learns_from_picks_and_is_saved_once_recalibrated(bundle_folder, tmp_path):
    ranker = Ranker.load(bundle_folder)
    second = ranker.rank(**REQUEST).results[1].id
    for _ in range(600):
        assert ranker.learn(**REQUEST, chosen=second)["pairs"] == len(REQUEST["candidates"]) - 1
    reply = ranker.rank(**REQUEST)
    assert reply.results[0].id == second
    assert "only rough" in reply.uncertainty.note
    with pytest.raises(InputError, match="recalibrate first"):
        ranker.save(tmp_path / "learned")
    ranker.recalibrate(synthetic.records(200, seed=7))
    ranker.save(tmp_path / "learned")
    loaded = Ranker.load(tmp_path / "learned")
    assert loaded.rank(**REQUEST).results == ranker.rank(**REQUEST).results
    assert Ranker.load(bundle_folder).rank(**REQUEST).results[1].id == second
