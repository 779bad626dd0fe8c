import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from common import problems_in, written
from pickrank import InputError
from synthetic import read_lists


@pytest.mark.parametrize("has_qid", [True, False])
def test_lines_that_scikit_learn_wrote(tmp_path, has_qid):
    random, lists_of = np.random.default_rng(0), np.repeat([4, 9, 2], [3, 5, 2])
    table = (random.normal(size=(10, 700)) * (random.random((10, 700)) < 0.7)).round(3)
    grades = random.integers(3, size=10)
    path = str(tmp_path / "rank.train")
    dump_svmlight_file(
        table, grades, path, zero_based=False, query_id=lists_of if has_qid else None
    )
    written(tmp_path, "rank.train.query", 3, 5, 2)
    lists = read_lists(path)
    assert (lists.lengths.tolist(), lists.labels.tolist()) == ([3, 5, 2], grades.tolist())
    read = [lists.candidate_features.numbers(str(n)) for n in range(1, 701)]
    np.testing.assert_allclose(np.transpose(read), table)


def test_comments_give_ids_and_a_bad_line_takes_its_list_with_it(tmp_path):
    lines = [
        "# made up",
        "2 qid:a 1:.5\t3:1e2 #docid = GX-7 inc = 1",
        "0 qid:a 2:1 # docid=GX-8",
        "",
    ]
    path = written(tmp_path, "a.txt", *lines, "1 qid:b 1:0.1", "0 qid:b 1:x")
    lists = read_lists(path, skip_bad=True)
    assert lists.ids.tolist() == ["GX-7", "GX-8"]
    assert lists.features.rows() == [{"1": 0.5, "2": 0, "3": 100}, {"1": 0, "2": 1, "3": 0}]
    assert "a.txt line 6: is no line of LETOR" in problems_in(path)["broken_record"][1]


def test_the_lists_sizes_must_be_there_and_fit(tmp_path):
    path = written(tmp_path, "a.txt", "1 1:2 2:3", "0 1:1 2:1")
    with pytest.raises(InputError, match=r"no `qid`.*a\.txt\.query"):
        read_lists(path)
    written(tmp_path, "a.txt.query", 3)
    with pytest.raises(InputError, match="has 2 lines, but its lists' sizes sum to 3"):
        read_lists(path)


def test_too_many_features_are_refused(tmp_path):
    line = "1 qid:1 " + " ".join(f"{n}:1" for n in range(1_001))
    with pytest.raises(InputError, match=r"1,001 features.*PICKRANK_MAX_FEATURES"):
        read_lists(written(tmp_path, "a.txt", line), skip_bad=True)
