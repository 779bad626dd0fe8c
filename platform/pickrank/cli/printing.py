"""Results for people, on standard output."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from pickrank.evaluation.short_tables import (
    RANKING,
    SHOWN,
    decisions_table,
    diagnosis_tables,
    quality_table,
    rankers_table,
)
from pickrank.schema.display import Table, as_text, cell, with_interval
from pickrank.schema.results import (
    DemoResult,
    Diagnosis,
    EvaluateResult,
    FeedbackOnlyResult,
    ForgetResult,
    LiveRate,
    ModelsResult,
    OffPolicyEstimate,
    PrepareResult,
    PromoteResult,
    PruneResult,
    RegisterResult,
    RollbackResult,
    Summary,
    TrainResult,
    Verdict,
)

AnyResult = TypeVar("AnyResult")

_SHADES = " ░▒▓█"
_GATE_ROWS = {"shown": SHOWN, "candidate": "this version"}


def show(result: AnyResult, describe: Callable[[AnyResult], None], as_json: bool) -> None:
    """Prints a result as JSON, or else with `describe`, which is one of the functions below."""
    if as_json:
        print(json.dumps(result))
    else:
        describe(result)


def trained(result: TrainResult) -> None:
    from pickrank.evaluation.gate import MIN_LISTS

    registered(result)
    if test := result["test"]:
        print(f"\nOn its {test['lists']:,} held-out test lists{_weighting(test)}:")
        _quality(test)
        _decisions(test)
    else:
        print("No list fell in the test split, so there are no metrics.")
    if not (gate := result["gate"]):
        command = f"pickrank promote {result['name']} {result['version']}"
        print(f"\nTo make it champion: {command}")
        if not test or test["lists"] < MIN_LISTS:
            print(f"The gate needs {MIN_LISTS} lists, so add --data with more, or --force.")
    else:
        print()
        promotion(gate)


def evaluation(result: EvaluateResult | FeedbackOnlyResult) -> None:
    if result["lists"]:
        _ranking_and_uncertainty(cast(EvaluateResult, result))
    else:
        print("No impression has both a pick and a result passed over, so there are no metrics.")
    if "slices" in result:
        print(as_text(diagnosis_tables(cast(Diagnosis, result))))
    if "off_policy" in result:
        _off_policy(result["off_policy"])


def _ranking_and_uncertainty(result: EvaluateResult) -> None:
    skipped = (
        f" ({result['skipped']:,} more have no pick, or only picks)" if result["skipped"] else ""
    )
    model = f"{result['name']}/{result['version']}"
    print(f"{model} on {result['lists']:,} lists{skipped}{_weighting(result)}:")
    _quality(result)
    print()
    names = list(result["softmax"])
    rows = {"model": result["model"], "plain softmax": result["softmax"]}
    table(["", *names], [[label, *map(row.get, names)] for label, row in rows.items()])
    _decisions(result)


def _decisions(summary: Summary) -> None:
    print("\nAnswering at a promised precision:")
    print(decisions_table(summary).text())
    if note := next(filter(None, (row["note"] for row in summary["decisions"])), None):
        print(f"Note: {note}.")
    for row in summary["decisions"]:
        if row["precision_interval"] and row["precision_interval"][1] < row["target"]:
            print(f"Warning: on these lists it clearly misses the precision {row['target']:.2f}.")
    if no_pick := summary["no_pick"]:
        print(
            f"\nThat counts {no_pick['lists']:,} lists with no pick. `no_pick` spots them with an "
            f"AUROC of {cell(no_pick['auroc'])}, at an ECE of {cell(no_pick['ece'])}."
        )


def _off_policy(estimate: OffPolicyEstimate) -> None:
    if estimate["declined"]:
        print(f"\nNo estimate of the first result's pick rate: {estimate['declined']}.")
        return
    rate = with_interval(estimate["pick_rate"], estimate["interval"])
    print(
        f"\nIts first result would be picked at the rate {rate}, against "
        f"{estimate['logged_pick_rate']:.3f} as logged. The {estimate['impressions']:,} "
        f"impressions give an effective sample size of {estimate['effective_sample_size']:,.0f}."
    )
    if estimate["left_out"]:
        print(f"{estimate['left_out']:,} more are left out, as they did not explore.")


def promotion(result: PromoteResult) -> None:
    if result["metrics"]:
        print(f"The gate, on {result['lists']:,} held-out lists{_weighting(result)}:")
        answered = {
            name: {f"answered at {row['target']}": row["answered"] for row in rows}
            for name, rows in result["decisions"].items()
        }
        rankers = {
            _GATE_ROWS.get(name, name): {**row, **answered.get(name, {})}
            for name, row in result["metrics"].items()
        }
        print(
            rankers_table(rankers, (*RANKING, "ece", "nll", "coverage", "answered at 0.95")).text()
        )
    for warning in result["warnings"]:
        print(f"Note: {warning}.")
    if result["promoted"]:
        print(f"\n{_promoted(result)}")


def rollback(result: RollbackResult) -> None:
    name, left = result["name"], result["previous_version"]
    if result["version"]:
        print(f"{name}/{result['version']} is {result['alias']} again, in place of {name}/{left}.")
    else:
        print(f"{name}/{left} is no longer {result['alias']}.")


def registered(result: RegisterResult) -> None:
    print(f"Registered {result['name']}/{result['version']} (MLflow run {result['run_id']}).")


def prepared(result: PrepareResult) -> None:
    source = f", from {result['encoder']}" if result["encoder"] else ""
    print(
        f"{result['out']} holds {result['lists']:,} lists, in vectors of {result['dim']}{source}."
    )


def pruned(result: PruneResult) -> None:
    print(f"Removed {result['removed']:,} impressions.")


def forgotten(result: ForgetResult) -> None:
    print(
        f"Removed {result['impressions']:,} impressions, {result['picks']:,} picks, "
        f"{result['texts']:,} texts and {result['test_lists']:,} stored test lists."
    )


def versions(result: ModelsResult) -> None:
    if not result["versions"]:
        print("No models yet. Train one with `pickrank train DATA --name NAME`.")
        return
    rows = [
        [
            row["name"],
            row["version"],
            ", ".join(row["aliases"]),
            row["created"][:16].replace("T", " "),
            f"{row['test_lists']}, weighted" if row["weighted"] else row["test_lists"],
            *map(row["model"].get, RANKING),
            row["base"].get(RANKING[0]),
            row["live"] and _pick_rate(row["live"]),
        ]
        for row in result["versions"]
    ]
    table(
        [
            "name",
            "version",
            "aliases",
            "created (UTC)",
            "test lists",
            *RANKING,
            "base ndcg@10",
            "live pick rate",
        ],
        rows,
    )
    _live_promises(result)


def _pick_rate(live: LiveRate) -> str:
    return f"{with_interval(live['pick_rate'], live['interval'])} of {live['impressions']:,}"


def _live_promises(result: ModelsResult) -> None:
    rows = []
    for row in result["versions"]:
        if not (recent := row["recent"]):
            continue
        since = datetime.fromtimestamp(recent["since"], UTC).strftime("%Y-%m-%d %H:%M")
        promises = {"precision": recent["precision"], "coverage": recent["coverage"]}
        for name, promise in (promises | {"novel queries": recent["novel"]}).items():
            if promise:
                live = with_interval(promise["rate"], promise["interval"])
                verdict = "BROKEN" if promise["is_broken"] else ""
                figures = promise["promised"], live, f"{promise['requests']:,}", verdict
                rows.append([f"{row['name']}/{row['version']}", since, name, *figures])
    if rows:
        print("\nOn live traffic. Precision and coverage count only requests with a known outcome:")
        table(["version", "since (UTC)", "figure", "expected", "live", "requests", ""], rows)


def demo(result: DemoResult) -> None:
    registered(result)
    if result["gate"]:
        print(_promoted(result["gate"]))
    cases = result["cases"]
    before, after = (
        sum(case[side] == case["written"] for case in cases) for side in ("before", "after")
    )
    print(
        f"\nThe server then ranked {len(cases)} images that the model never saw.\n"
        f"Before, comparing pixels got {before} right. After training, {after} are right.\n"
        "Here are the first few that were wrong before:\n"
    )
    shown = [case for case in cases if case["before"] != case["written"]][:4]
    for start in range(0, 64, 8):
        rows = (
            "".join(2 * _SHADES[round(p / 4)] for p in case["image"][start : start + 8])
            for case in shown
        )
        print(f"{'':11}{' '.join(rows)}".rstrip())
    lines = {
        "written": [case["written"] for case in shown],
        "before": [case["before"] for case in shown],
        "after": [f"{case['after']}, {min(case['confidence'], 0.99):.0%} sure" for case in shown],
        "decision": [case["action"] for case in shown],
    }
    for label, cells in lines.items():
        print(f"  {label:9}{''.join(each.center(17) for each in cells)}".rstrip())
    answers = [case["after"] == case["written"] for case in cases if case["action"] == "answer"]
    print(
        "\nEach request asked that 95% of the automatic answers be right.\n"
        f"The model answered {len(answers)}, of which {sum(answers)} are right, and left "
        f"{len(cases) - len(answers)} to a person.\n\n"
        "Next, try the README's example, or your own file, in which each line is one list:\n"
        '  {"query": "red mug", "candidates": ["blue hat", "red cup"], "chosen": [1]}\n\n'
        "  pickrank train picks.jsonl --name mine --promote\n"
        "  pickrank serve mine"
    )


def _promoted(gate: PromoteResult) -> str:
    how = ":" if gate["passed"] else " by force, although"
    return f"{gate['name']}/{gate['version']} is now {gate['alias']}{how} {gate['reason']}."


def _quality(summary: Summary) -> None:
    print(quality_table(summary).text())
    is_sliced_so = "query" in cast(Diagnosis, summary).get("slices", ())
    if (queries := summary["queries"]) and queries["seen"]["lists"] and not is_sliced_so:
        print()
        rows = [
            [
                f"{name} in training",
                part["lists"],
                part["model"][RANKING[0]],
                part["base"][RANKING[0]],
                part["model"]["ece"],
            ]
            for name, part in queries.items()
            if part["model"] and part["base"]
        ]
        table(["queries", "lists", RANKING[0], f"base {RANKING[0]}", "ece"], rows)


def _weighting(result: Summary | Verdict) -> str:
    if not result["weighted"]:
        return ""
    return f", weighted for a position bias of {result['position_bias']:g}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(Table(header, rows).text())
