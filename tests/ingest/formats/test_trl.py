import pytest

from common import as_read, problems_in, unused_in
from pickrank import InputError
from synthetic import read_lists


def test_an_implicit_prompt_mangles_no_text():
    lists = read_lists([{"chosen": "Go to Rome", "rejected": "Go to Rome now"}])
    assert [*lists.queries.texts, *lists.items.texts] == ["Go to", "Rome", "Rome now"]
    found = problems_in([{"chosen": "Rome", "rejected": "Oslo"}, {"chosen": "a", "rejected": "a"}])
    assert found["broken_record"][1].startswith("record 1: has no `prompt`")
    assert found["no_difference"] == (1, "record 2")


def user(content, **more):
    return {"role": "user", "content": content, **more}


def bot(content, **more):
    return {"role": "assistant", "content": content, **more}


PAIR = {"chosen": "Try a saw", "rejected": "Try a spoon"}
READ = [("how to cut oak", ["Try a saw", "Try a spoon"], [1, 0])]


@pytest.mark.parametrize("name", ["query", "question", "instruction", "input"])
def test_a_prompt_under_a_usual_name(name):
    assert as_read([PAIR | {name: "how to cut oak"}]) == READ


def test_no_prompt_is_derived_while_a_column_could_be_one():
    rows = [PAIR | {"asked": "how to cut oak"}]
    with pytest.raises(InputError, match="its column 'asked' could be one"):
        as_read(rows, skip_bad=True)
    assert as_read(rows, columns={"prompt": "asked"}) == READ
    derived = [("Try a", ["saw", "spoon"], [1, 0])]
    assert as_read(rows, columns={"prompt": ""}) == derived
    assert as_read([PAIR | {"source": "forum", "row_id": "r1", "votes": "12"}]) == derived
    assert as_read([PAIR | {"question": "Try", "image": float("nan")}]) == derived
    system = {"role": "system", "content": "Be nice."}
    with_system = {side: [system, bot(text)] for side, text in PAIR.items()}
    for row in (PAIR | {"task": "how to cut oak"}, with_system | {"asked": "how to cut oak"}):
        with pytest.raises(InputError, match="could be one"):
            as_read([row])


def test_a_shared_opening_is_added_to_the_prompt_unless_it_repeats_it():
    def sides(opening):
        return {"chosen": [opening, bot("Friday.")], "rejected": [opening, bot("Never.")]}

    ((query, texts, _),) = as_read([sides(bot("One moment.")) | {"prompt": [user("When?")]}])
    assert (query, texts) == ("When?\nOne moment.", ["Friday.", "Never."])
    assert as_read([sides(user("When?")) | {"prompt": "When?"}])[0][0] == "When?"


def test_typed_parts_tool_calls_and_sharegpt_messages_are_read():
    call = {"type": "function", "function": {"name": "refund", "arguments": {"order": 9}}}
    row = {
        "prompt": [user([{"type": "text", "text": "Money back?"}], name="kim")],
        "chosen": [bot("", tool_calls=[call])],
        "rejected": [bot(None, tool_calls=[{"function": {"name": "wait", "arguments": "{}"}}])],
    }
    assert as_read([row]) == [("Money back?", ['refund {"order": 9}', "wait {}"], [1, 0])]
    assert unused_in([row]) == {"prompt[].name": None}
    sharegpt = {side: {"from": "gpt", "value": text} for side, text in PAIR.items()}
    sharegpt["conversations"] = [{"from": "human", "value": "how to cut oak"}]
    assert as_read([sharegpt]) == READ


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"prompt": "What is it?", "images": ["oak.png"]}, "`images`"),
        ({"prompt": [user([{"type": "image"}, {"type": "text", "text": "What?"}])]}, "'image'"),
    ],
)
def test_an_image_beside_a_prompt_is_refused_by_name(more, name):
    with pytest.raises(InputError, match=name):
        as_read([PAIR | more])


RULES = "Be brief and never guess. " * 80


@pytest.mark.parametrize(
    "row",
    [
        PAIR | {"prompt": [{"role": "system", "content": RULES}, user("how to cut oak")]},
        {
            side: f"Human: {RULES}\nHuman: how to cut oak\nAssistant: {t}"
            for side, t in PAIR.items()
        },
    ],
)
def test_the_last_turns_of_a_long_conversation_come_first(row):
    ((query, _, _),) = as_read([row])
    assert "how to cut oak" in query[:60]
    assert RULES.strip() in query
