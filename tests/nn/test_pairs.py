from itertools import accumulate, permutations

from hypothesis import given
from hypothesis import strategies as st

from common import pairs_of


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=5),
    st.sampled_from(["unpicked", "below", "above"]),
)
def test_pairs_follow_their_rule(label_lists, rule):
    starts = accumulate(map(len, label_lists), initial=0)
    expected = [
        (start + winner, start + loser)
        for start, labels in zip(starts, label_lists, strict=False)
        for winner, loser in permutations(range(len(labels)), 2)
        if labels[winner] > labels[loser]
        and {"unpicked": True, "below": loser > winner, "above": loser < winner}[rule]
    ]
    pairs = pairs_of(*label_lists, rule=rule)
    assert list(zip(pairs.winners.tolist(), pairs.losers.tolist(), strict=True)) == expected
    assert pairs.winner_count == len({winner for winner, _ in expected})
