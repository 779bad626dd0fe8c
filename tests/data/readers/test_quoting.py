import csv

import pytest

from common import as_read, problems_in, written
from pickrank import InputError

HEADER = "query_id\tquery\tcandidate\tlabel"


@pytest.mark.parametrize(
    "texts",
    [
        ['"Shut the gate.', "The sheep ran.", 'Shut it now."', "It rained."],
        ['"Short."', '"North Wind" is a poem.'],
        ['A 12" saw', '"Never closed'],
    ],
)
@pytest.mark.parametrize("is_text_last", [False, True])
def test_quotes_in_a_tsv_that_quotes_nothing_are_kept(tmp_path, texts, is_text_last):
    labels = [1, *[0] * (len(texts) - 1)]
    rows = [
        HEADER.split("\t"),
        *(["q", "who", t, str(n)] for t, n in zip(texts, labels, strict=True)),
    ]
    order = [0, 1, 3, 2] if is_text_last else [0, 1, 2, 3]
    path = written(tmp_path, "a.tsv", *("\t".join(row[at] for at in order) for row in rows))
    assert as_read(path) == [("who", texts, labels)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("text", ['"A" b', "a\nb", "a\tb", 'a\n\n"b"\tc', '"a"'])
def test_a_tsv_from_a_spreadsheet_is_unquoted(tmp_path, quoting, text):
    with (tmp_path / "a.tsv").open("w", newline="") as file:
        rows = [["query", "label", "candidate"], [text, 1, text], [text, 0, "other"]]
        csv.writer(file, delimiter="\t", quoting=quoting).writerows(rows)
    assert as_read(tmp_path / "a.tsv") == [(text, [text, "other"], [1, 0])]


def test_stray_quotes_in_a_csv_are_reported(tmp_path):
    header = HEADER.replace("\t", ",")
    one_line = written(tmp_path, "a.csv", header, 'q,who,"A" b,1', "q,who,c,0")
    assert "a.csv line 2: is not CSV" in problems_in(one_line)["broken_record"][1]
    swallowing = written(tmp_path, "b.csv", header, 'q,who,"a,1', 'q,who,b",0', "q,who,c,1")
    assert problems_in(swallowing)["rows_in_quotes"] == (1, f"{swallowing} line 2")
    never_closed = written(tmp_path, "c.csv", header, 'q,who,"a,1', "q,who,b,0")
    with pytest.raises(InputError, match="line 2: is not CSV"):
        as_read(never_closed, skip_bad=True)
