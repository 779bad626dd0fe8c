"""The commands around a model that is live: its first histories, its challenger, and its labels."""

from typing import Annotated

from typer import Option

from pickrank.cli import flags, printing
from pickrank.ingest.options import Reading
from pickrank.schema.display import Table, as_text
from pickrank.schema.results import CompareResult, ImportResult, ReviewResult


@flags.reads_data
def import_(
    name: flags.Name, data: flags.DataArguments, reading: Reading, as_json: flags.AsJson = False
) -> None:
    """Put a log's picks into the feedback store, so that its users have their histories."""
    from pickrank.workflows.import_picks import import_picks

    printing.show(import_picks(name, data, reading), _imported, as_json)


def compare(name: flags.Name, as_json: flags.AsJson = False) -> None:
    """Say whether the challenger beats the champion on live traffic."""
    from pickrank.feedback.store import FeedbackStore
    from pickrank.feedback.trials import newest_trial

    printing.show(newest_trial(FeedbackStore(), name), _compared, as_json)


@flags.reads_data
def review(
    model: flags.ModelArgument,
    data: flags.DataArguments,
    reading: Reading,
    out: Annotated[str, Option(metavar="FILE", help="A new CSV file.")],
    count: Annotated[int, Option(min=1, help="How many rows to write.")] = 200,
    as_json: flags.AsJson = False,
) -> None:
    """Write the unlabelled texts most worth a label, as a CSV that trains once it is filled in."""
    from pickrank.system.storage import Location
    from pickrank.workflows.review import review as write_review

    printing.show(write_review(model, data, reading, count, Location.of(out)), _reviewed, as_json)


def _imported(result: ImportResult) -> None:
    print(f"Imported {result['picks']:,} picks of {result['users']:,} users into {result['name']}.")
    if result["skipped"]:
        print(f"{result['skipped']:,} lists are left out, as they lack a user or a time.")


def _reviewed(result: ReviewResult) -> None:
    print(
        f"Wrote {result['rows']:,} of {result['unlabelled']:,} texts to {result['out']}. Fill in "
        "`category`, or write `none`, and train on it beside your other labels."
    )


def _compared(result: CompareResult) -> None:
    sides = {"champion": result["champion"], "challenger": result["challenger"]}
    rows = [
        [f"{name} ({result['versions'][name]})", *(f"{n:,.0f}" for n in side.values())]
        for name, side in sides.items()
    ]
    print(
        as_text(
            [
                f"{result['name']}, over {_period(result['days'])}:",
                Table(["", *result["champion"]], rows),
            ]
        )
    )
    for name, lift in (("Picks", result["picks"]), ("Value", result["value"])):
        if lift:
            low, high = lift["interval"]
            print(f"{name} for each request: {lift['lift']:+.1%} ({low:+.1%} to {high:+.1%})")
    if (split := result["split"])["is_as_set"]:
        print(f"Its {split['observed']:.1%} of the users fit the {split['set']:.1%} that was set.")
    wait = "" if result["wait_days"] is None else f" about {_period(result['wait_days'])} more"
    print(f"Verdict: {result['verdict']}{wait}, as {result['reason']}.")


def _period(days: float) -> str:
    if days > 365:
        return "a year"
    if days >= 1 / 12:
        return f"{days:.0f} days" if days >= 2 else f"{24 * days:.0f} hours"
    return f"{max(2, round(1_440 * days))} minutes"
