import csv
from pathlib import Path

import numpy as np
import pytest

import synthetic
from pickrank.data.ledger import EVERY_HEAD
from pickrank.data.lists import Lists
from pickrank.ingest.formats.review_file import as_cell
from pickrank.workflows.review import margins_of

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
ODD = ['=HYPERLINK("x")', "+49 30 1234", "'tis broken", "@home", "1/2", 'two\nlines, "quoted"']


def rows_of(file):
    with file.open(newline="", encoding="utf-8-sig") as opened:
        return list(csv.DictReader(opened))


def write(file, rows):
    with file.open("w", newline="") as opened:
        writer = csv.DictWriter(opened, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return file


def test_the_closest_calls_are_written_as_text_and_train_but_never_calibrate_or_test(cli, tmp_path):
    labelled = rows_of(EXAMPLES / "tickets.csv")[:200]
    model = synthetic.fit(labelled, epochs=1)
    folder, out = synthetic.saved(model, tmp_path / "model"), tmp_path / "review.csv"
    truth = {row["text"]: row["category"] for row in rows_of(EXAMPLES / "new-tickets.csv")[:150]}
    pool = write(tmp_path / "pool.csv", [{"text": text} for text in [*truth, labelled[0]["text"]]])
    assert cli("review", folder, pool, "--count", 40, "--out", out).status == 0
    assert "may hold labels" in cli("review", folder, pool, "--out", out).err
    rows = rows_of(out)
    unsure = [row["text"] for row in rows if row["pickrank_review"] == "unsure"]
    others = list(truth.keys() - {row["text"] for row in [*rows, *labelled]})
    assert (len(rows), len(unsure)) == (40, 34)
    assert margins_of(model, unsure)[0].max() <= margins_of(model, others)[0].min() + 1e-3

    filled = [row | {"category": truth[row["text"]]} for row in rows[:-1]] + rows[-1:]
    plan = synthetic.plan([write(tmp_path / "first.csv", labelled), write(out, filled)])
    assert (sum(plan.sizes.values()), plan.skipped) == (239, 0)
    trained = Lists.joined(list(plan.subsets["heads"]))
    is_unsure = np.isin(trained.queries.texts[trained.query_of], unsure)
    assert is_unsure.sum() >= 33
    assert set(trained.head_folds[is_unsure]) == {EVERY_HEAD}
    for part in ("out_of_fold", "test"):
        assert not set(unsure) & set(plan.traffic[part].queries.texts)

    odd, again = (
        write(tmp_path / "odd.csv", [{"text": text} for text in ODD]),
        tmp_path / "again.csv",
    )
    assert cli("review", folder, odd, "--out", again).status == 0
    assert all(row["text"][0] in "'t" for row in rows_of(again))
    write(again, [row | {"category": "refund"} for row in rows_of(again)])
    assert set(synthetic.read_lists(again).queries.texts) == set(ODD)


def test_what_a_spreadsheet_would_convert_stays_text():
    converted, plain = ["TRUE", "1e5", "May 5"], ["true story", "where is my order number 5?"]
    assert list(map(as_cell, converted + plain)) == [*(f"'{each}" for each in converted), *plain]
