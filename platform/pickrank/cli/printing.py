"""Results for people, on standard output."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]

_RANKING = ("ndcg@10", "mrr", "top1")
_SHADES = " ░▒▓█"


def show(result: Result, describe: Callable[[Result], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        describe(result)


def trained(result: Result) -> None:
    print(f"Registered {result['name']}/{result['version']} (MLflow run {result['run_id']}).\n")
    if test := result["test"]:
        print(f"On its {test['lists']:,} held-out test lists:")
        _quality(test)
    else:
        print("No list fell in the test split, so there are no metrics.")
    if not (gate := result["gate"]):
        print(f"\nTo make it champion: pickrank promote {result['name']} {result['version']}")
    elif gate["promoted"]:
        print(f"\n{_promoted(gate)}")


def evaluation(result: Result) -> None:
    skipped = f" ({result['skipped']:,} more offer no choice)" if result["skipped"] else ""
    print(f"{result['name']}/{result['version']} on {result['lists']:,} lists{skipped}:")
    _quality(result)
    print()
    names = list(result["softmax"])
    rows = {"model": result["model"], "plain softmax": result["softmax"]}
    _table(["", *names], [[label, *map(row.get, names)] for label, row in rows.items()])
    print("\nAnswering automatically:")
    _table(
        ["from confidence", "share of traffic", "accuracy"],
        [
            [f"{row['confidence']:.2f}", row["share"], row["accuracy"]]
            for row in result["automation"]
        ],
    )


def promotion(result: Result) -> None:
    if result["metrics"]:
        _ranking_table(result["metrics"])
    if result["promoted"]:
        print(f"\n{_promoted(result)}")


def versions(result: Result) -> None:
    if not result["versions"]:
        print("No models yet. Train one with `pickrank train DATA --name NAME`.")
        return
    rows = [
        [
            row["name"],
            row["version"],
            ", ".join(row["aliases"]),
            row["created"][:16].replace("T", " "),
            *map(row["model"].get, _RANKING),
            row["base"].get(_RANKING[0]),
        ]
        for row in result["versions"]
    ]
    _table(["name", "version", "aliases", "created (UTC)", *_RANKING, "base ndcg@10"], rows)


def demo(result: Result) -> None:
    trained(result)
    print(f"\nAn image that the model never saw, a handwritten {result['written']}:\n")
    for start in range(0, 64, 8):
        row = result["image"][start : start + 8]
        print("    " + "".join(2 * _SHADES[round(pixel / 4)] for pixel in row))
    reply = result["reply"]
    results = ",\n".join(f"    {json.dumps(_rounded(entry))}" for entry in reply["results"])
    print(
        "\nThe server's reply, with rounded numbers:\n"
        f'{{ "model": {json.dumps(reply["model"])},\n'
        f'  "results": [\n{results}],\n'
        f'  "uncertainty": {json.dumps(_rounded(reply["uncertainty"]))} }}\n\n'
        "Now with your own file, in the format of examples/support.jsonl:\n"
        "  pickrank train picks.jsonl --name mine --promote\n"
        "  pickrank evaluate mine other-picks.jsonl\n"
        "  pickrank serve mine"
    )


def _promoted(gate: Result) -> str:
    how = "" if gate["passed"] else " by force, although"
    return f"{gate['name']}/{gate['version']} is now {gate['alias']}{how or ':'} {gate['reason']}."


def _quality(summary: Result) -> None:
    _ranking_table({"model": summary["model"], f"base ({summary['base_ranker']})": summary["base"]})


def _ranking_table(rankers: Mapping[str, Result]) -> None:
    _table(["", *_RANKING], [[name, *map(row.get, _RANKING)] for name, row in rankers.items()])


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _rounded(entry: Result) -> dict[str, Any]:
    return {key: round(v, 3) if isinstance(v, float) else v for key, v in entry.items()}
