"""What `pickrank check` prints."""

import json

from pickrank.cli.printing import table
from pickrank.evaluation.short_tables import rankers_table
from pickrank.schema.results import CheckResult, ExampleRecord, LayoutRow, ProblemRow

_TITLES = {"catalogue": "The catalogue", "clicks": "The clicks"}
_MOST_COLUMNS = 40


def as_read(result: CheckResult) -> None:
    """Prints all that is known before an encoder is loaded."""
    from pickrank.data.splits import describe_splits

    for part in sorted(result["layout"], key=lambda part: part["format"] in _TITLES):
        _layout(part)
    for example in result["examples"]:
        _example(example)
    length = result["list_length"]
    print(
        f"{result['lists']:,} lists, {result['candidates']:,} candidates, "
        f"{result['picks']:,} picks. {result['usable_lists']:,} lists teach something.\n"
        f"Candidates in a list: least {length['min']}, median {length['median']}, "
        f"most {length['max']}."
    )
    if result["catalogue_items"]:
        print(f"The model's catalogue would have {result['catalogue_items']:,} items.")
    print(f"By default they split into {describe_splits(result['splits'])}.")
    picks = dict(list(result["picks_by_position"].items())[: length["max"]])
    if any(picks.values()):
        print()
        table(["position", *picks], [["picks", *picks.values()]])
    if result["features"]:
        print()
        rows = [
            [
                repr(row["name"])[1:-1],
                row["of"],
                row["kind"],
                f"{row['missing']:.0%}",
                f"{row['distinct']:,}",
            ]
            for row in result["features"]
        ]
        table(["feature", "of", "kind", "missing", "distinct values"], rows)
    _problems("Problems:", result["problems"])
    if result["skipped_file"]:
        print(f"\nThe broken records are in {result['skipped_file']}.")


def as_measured(result: CheckResult, earlier: CheckResult) -> None:
    """Prints what the encoder has added to the `earlier` result."""
    if base := result["base"]:
        print(f"\nThe base ranker, on a sample of {base['lists']:,} lists:")
        print(rankers_table({base["ranker"]: base}).text())
    new = [problem for problem in result["problems"] if problem not in earlier["problems"]]
    _problems("More problems:" if earlier["problems"] else "Problems:", new)
    if not result["problems"]:
        has_unused = any(part["unused"] for part in result["layout"])
        print("\nSome fields are not used; see above." if has_unused else "\nNo problems.")


def _layout(part: LayoutRow) -> None:
    from pickrank.ingest.field_use import describe_unused

    title = _TITLES.get(part["format"], f"Format: {part['format']}")
    print(f"{title} ({part['rows']:,} rows)")
    used = [
        name if name.rpartition(".")[2] == role else f"{name} → {role}"
        for name, role in part["used"].items()
    ]
    if used:
        # A column's name is the user's text, and must not steer the terminal.
        print(f"  used: {json.dumps(', '.join(used), ensure_ascii=False)[1:-1]}")
        print(f"  not used: {describe_unused(part['unused']) or 'none'}")
    for column in part["columns"][:_MOST_COLUMNS]:
        name, cell, value = (
            json.dumps(column[key], ensure_ascii=False) for key in ("name", "cell", "value")
        )
        print(f"  {name[1:-1]}: {column['read_as']}, as in {cell} → {value}")
    if more := part["columns"][_MOST_COLUMNS:]:
        print(f"  and {len(more):,} more columns, which --json lists")
    print()


def _example(example: ExampleRecord) -> None:
    print(f"{example['place']}, as read:")
    for name, value in example["record"].items():
        if name != "candidates":
            print(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
            continue
        print("  candidates:")
        for candidate in value:
            print(f"    {json.dumps(candidate, ensure_ascii=False)}")
        if example["more_candidates"]:
            print(f"    and {example['more_candidates']:,} more")
    print()


def _problems(title: str, problems: list[ProblemRow]) -> None:
    if problems:
        print(f"\n{title}")
    for problem in problems:
        print(f"  {problem['count']:,} {problem['meaning']}", *problem["examples"], sep="\n    ")
