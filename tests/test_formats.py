"""Other systems' logs, and tables as spreadsheets save them."""

import gzip
import json
import random

import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest

import synthetic
from pickrank import InputError
from pickrank.data.prepared import save_prepared
from pickrank.data.problems import Problems
from pickrank.data.readers.reader import Reader
from pickrank.system.storage import Location
from servers import s3_server
from synthetic import read_lists, write_jsonl

BIG = "12345678901234567890"
ITEMS = {"007": "blue hat", "7": "red cup", "NA": 'a "tall"\nmug, 茶', BIG: "green; tea"}
# id, query, items shown, picks
SHOWN = [("q1", "red mug", ["007", "7"], ["7"]), ("q2", "чай", ["NA", BIG, "7"], [BIG])]
TIMES = {"q1": "2026-03-13T09:30:00Z", "q2": "2026-04-01T10:00:00Z"}
RECORDS = [
    {"query_id": id_, "query": query, "timestamp": TIMES[id_], "chosen": picks}
    | {"candidates": [{"id": item, "text": ITEMS[item]} for item in items]}
    for id_, query, items, picks in SHOWN
]
TABLE = pd.DataFrame(
    {"query_id": id_, "query": query, "timestamp": TIMES[id_], "position": at}
    | {"candidate_id": item, "candidate": ITEMS[item], "chosen": int(item in picks)}
    for id_, query, items, picks in SHOWN
    for at, item in enumerate(items)
)
CATALOGUE = [{"id": id_, "title": text, "price": "9.50"} for id_, text in ITEMS.items()]
CLICKS = [{"query_id": id_, "candidate_id": picks[0]} for id_, _, _, picks in SHOWN]


def metarank():
    def event(kind, id_, **cells):
        return {"event": kind, "id": id_, "timestamp": TIMES.get(id_, "1700000000000")} | cells

    def fields(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    events = [event("item", "e", item=i, fields=fields(title=t, price=3)) for i, t in ITEMS.items()]
    for id_, query, items, picks in SHOWN:
        shown = [{"id": item} for item in items]
        events.append(event("ranking", id_, fields=fields(query=query), items=shown))
        events.append(event("interaction", "c", ranking=id_, type="click", item=picks[0]))
    return events


def ubi_event(action, query_id, item):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": 1}}
    return {"action_name": action, "query_id": query_id, "event_attributes": attributes}


UBI_QUERIES = [
    {"query_id": id_, "user_query": query, "query_response_hit_ids": items, "timestamp": TIMES[id_]}
    for id_, query, items, _ in SHOWN
]
UBI_EVENTS = [ubi_event("click", "q1", 7), ubi_event("click", "q2", BIG)]


def described(lists):
    return [
        list(column)
        for column in (lists.query_ids, lists.ids, lists.labels, lists.timestamps, lists.hashes())
    ]


def assert_same(data, **reading):
    assert described(read_lists(data, **reading)) == described(read_lists(RECORDS))


def problems_in(data, **reading):
    problems = Problems("count")
    list(Reader(reading, problems=problems).shards(data))
    return {row["kind"]: (row["count"], row["examples"][0]) for row in problems.as_rows()}


def test_every_container_gives_the_same_lists(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(RECORDS, indent=1))
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    TABLE.to_csv(tmp_path / "A.TSV.GZ", sep="\t", compression="gzip")
    TABLE.to_parquet(tmp_path / "a.parquet")
    with pa.output_stream(tmp_path / "a.jsonl.zst") as file:
        file.write(TABLE.to_json(orient="records", lines=True).encode())
    for data in [*tmp_path.iterdir(), TABLE, TABLE.iloc[[1, 4, 0, 2, 3]], pd.DataFrame(RECORDS)]:
        assert_same(data)


def test_a_folder_and_a_glob(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", RECORDS[:1])
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(json.dumps(RECORDS[1]).encode()))
    (tmp_path / "_SUCCESS").touch()
    assert_same(tmp_path)
    assert_same(f"{tmp_path}/*.jsonl*")


@pytest.mark.slow
def test_s3_is_read_and_written(monkeypatch):
    with s3_server("logs") as settings:
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        Location("s3://logs/day/a.csv").write_bytes(TABLE.to_csv(index=False).encode())
        save_prepared([read_lists("s3://logs/day")], Location("s3://logs/ready"))
        for uri in ("s3://logs/day/a.csv", "s3://logs/day/*.csv", "s3://logs/ready/"):
            assert_same(uri)
        with pytest.raises(InputError, match="no such file"):
            read_lists("s3://logs/night")


@pytest.mark.parametrize("seed", range(3))
def test_metarank_events_in_any_order_and_repeated(tmp_path, seed):
    random.Random(seed).shuffle(events := metarank() * 2)
    write_jsonl(tmp_path / "a.jsonl", events[:7])
    write_jsonl(tmp_path / "b.jsonl", events[7:])
    assert_same(tmp_path)


def test_ubi_and_a_table_of_clicks():
    assert_same(UBI_EVENTS + UBI_QUERIES, catalogue=CATALOGUE)
    assert_same(UBI_QUERIES, clicks=UBI_EVENTS, catalogue=CATALOGUE)
    assert_same(TABLE.drop(columns="chosen"), clicks=CLICKS * 2)


def test_the_users_own_column_names():
    theirs = TABLE.rename(columns={"query": "Search Term", "chosen": "clicked"})
    assert_same(theirs, columns={"query": "search term", "chosen": "clicked"})
    with pytest.raises(InputError, match="chosen=clickd: the data has no such column"):
        read_lists(TABLE, columns={"chosen": "clickd"})
    items = [item | {"brand": "acme"} for item in CATALOGUE]
    assert_same(TABLE.drop(columns="candidate"), catalogue=items, columns={"text": "title"})


def test_stray_events_are_counted_and_make_no_pair():
    strays = [
        ubi_event("click", "q9", "7"),
        ubi_event("click", "q1", "NA"),
        ubi_event("click", None, "007"),
        ubi_event("impression", "q1", "007"),
        UBI_EVENTS[0],
    ]
    log = UBI_QUERIES + UBI_EVENTS + strays
    assert_same(log, catalogue=CATALOGUE)
    assert problems_in(log, catalogue=CATALOGUE) == {
        "unknown_list": (1, "record 5 (list 'q9')"),
        "pick_not_shown": (1, "record 6 (item 'NA')"),
        "unjoined": (1, "record 7"),
        "not_a_pick": (1, "record 8 ('impression')"),
        "repeated_event": (1, "record 9"),
    }


def test_only_clicks_is_an_error_that_says_why(cli, tmp_path):
    path = write_jsonl(tmp_path / "clicks.jsonl", UBI_EVENTS)
    trained, checked = cli("train", path, "--name=shop"), cli("check", path)
    assert trained.status == checked.status == 2
    assert all("2 clicks that name a list" in text for text in (trained.err, checked.out))


def said(role, content):
    return [{"role": role, "content": content}]


@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": "Best mug:", "chosen": "red cup", "rejected": "red cap"}],
        [{"chosen": "Best mug: red cup", "rejected": "Best mug: red cap"}],
        [
            {"prompt": said("user", "Best mug:"), "chosen": said("assistant", "red cup")}
            | {"rejected": said("assistant", "red cap")}
        ],
        [
            {"chosen": said("user", "Best mug:") + said("assistant", "red cup")}
            | {"rejected": said("user", "Best mug:") + said("assistant", "red cap")}
        ],
        [
            {"prompt": "Best mug:", "completion": "red cup", "label": True},
            {"prompt": "Best mug:", "completion": "red cap", "label": False},
        ],
        [{"anchor": "Best mug:", "positive": "red cup", "negative": "red cap"}],
    ],
)
def test_pairs_and_triplets(rows):
    lists = read_lists(rows)
    whole = [f"{lists.queries.texts[0]} {text}" for text in lists.items.texts[lists.item_of]]
    assert whole == ["Best mug: red cup", "Best mug: red cap"]
    assert list(lists.labels) == [1, 0]


def test_an_implicit_prompt_mangles_no_text():
    lists = read_lists([{"chosen": "Go to Rome", "rejected": "Go to Rome now"}])
    assert [*lists.queries.texts, *lists.items.texts] == ["Go to", "Rome", "Rome now"]
    found = problems_in([{"chosen": "Rome", "rejected": "Oslo"}, {"chosen": "a", "rejected": "a"}])
    assert found["broken_record"][1].startswith("record 1: has no `prompt`")
    assert found["no_difference"] == (1, "record 2")


def csv(table=TABLE, **options):
    return table.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + csv(lineterminator="\r\n"),
        csv(sep=";"),
        csv(TABLE.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
        "Picks, March to April\n\n" + csv() + ",,,,,,\n\n",
        csv(TABLE.assign(chosen=TABLE.chosen.map({1: "TRUE", 0: "FALSE"}))),
        csv(TABLE.assign(chosen=TABLE.chosen.map({1: "Yes", 0: ""}))),
        *(
            csv(TABLE.assign(timestamp=pd.to_datetime(TABLE.timestamp).dt.strftime(spelling)))
            for spelling in ("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %X")
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_same(tmp_path / "a.csv")


def test_decimal_commas(tmp_path):
    scores = [0.5, -1.25, 1234.5, 3.0, 0.125]
    (tmp_path / "a.csv").write_text(csv(TABLE.assign(base_score=scores), sep=";", decimal=","))
    assert list(read_lists(tmp_path / "a.csv").base_scores) == scores


def test_an_ambiguous_date_needs_its_order():
    table = TABLE.assign(timestamp="01/02/2026")
    with pytest.raises(InputError, match=r"'01/02/2026' could have the day or the month first"):
        read_lists(table)
    assert read_lists(table, dates="dmy").timestamps[0] == pd.Timestamp("2026-02-01").timestamp()


def test_images_are_found_beside_their_log_and_limited(tmp_path, monkeypatch):
    PIL.Image.new("RGB", (20, 20), "red").save(tmp_path / "red.png")
    path = write_jsonl(tmp_path / "a.jsonl", [RECORDS[0] | {"query": {"image": "red.png"}}])
    assert read_lists(path).queries.images[0].decode().getpixel((0, 0)) == (255, 0, 0)
    PIL.Image.new("RGB", (21, 20)).save(tmp_path / "red.png")
    monkeypatch.setenv("PICKRANK_MAX_IMAGE_PIXELS", "400")
    with pytest.raises(InputError, match="420 pixels exceed the limit of 400"):
        read_lists(path)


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
    assert (finished.status, result["lists"], result["picks"]) == (2, 42, 41)
    assert counts.pop("list_on_both_sides") > 0
    assert counts == {
        "duplicate_id": 1,
        "pick_not_shown": 1,
        "no_pick": 1,
        "contradictory_pair": 41,
    }

    finished = cli("check", path, "--json", "--skip-bad")
    skipped = Location(json.loads(finished.out)["skipped_file"]).read_bytes().splitlines()
    assert finished.status == 0
    assert [json.loads(line)["record"]["chosen"] for line in skipped] == [
        record["chosen"] for record in odd[2:]
    ]


def test_an_interrupted_prepare_leaves_nothing(tmp_path):
    def shards():
        yield read_lists(RECORDS)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_prepared(shards(), Location.of(tmp_path / "out/ready"))
    assert list((tmp_path / "out").iterdir()) == []


def test_an_items_text_does_not_depend_on_the_order_of_its_fields():
    fields = {"id": "a", "size": "large", "colour": "red", "title": "Mug"}
    for item in (fields, dict(reversed(fields.items()))):
        assert Reader({"catalogue": [item]}).catalogue.contents.texts.tolist() == ["Mug red large"]
