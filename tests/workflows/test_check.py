import json

import synthetic
from pickrank.system.storage import Location
from synthetic import write_jsonl


def test_check_counts_each_kind_of_problem(cli, tmp_path):
    good = [record | {"group": n} for n, record in enumerate(synthetic.records(1) * 40)]
    first, second, *_ = good[0]["candidates"]
    loser = first if [first["id"]] != good[0]["chosen"] else second
    odd = [
        good[0] | {"chosen": []},
        good[0] | {"chosen": [loser["id"]]},
        good[0] | {"chosen": ["nowhere"]},
        good[0] | {"candidates": [first, first]},
    ]
    path = write_jsonl(tmp_path / "a.jsonl", good + odd)
    finished = cli("check", path, "--json")
    result = json.loads(finished.out)
    counts = {problem["kind"]: problem["count"] for problem in result["problems"]}
    assert finished.status == 2
    # The first two odd records can be read, and only the second of them has a pick.
    assert result["lists"] == 40 + 2
    assert result["picks"] == 40 + 1
    assert counts.pop("list_on_both_sides") > 0
    assert counts == {
        "duplicate_id": 1,
        "pick_not_shown": 1,
        "no_pick": 1,
        "contradictory_pair": 40 + 1,
    }

    finished = cli("check", path, "--json", "--skip-bad")
    skipped = Location(json.loads(finished.out)["skipped_file"]).read_bytes().splitlines()
    assert finished.status == 0
    assert [json.loads(line)["record"]["chosen"] for line in skipped] == [
        record["chosen"] for record in odd[2:]
    ]
