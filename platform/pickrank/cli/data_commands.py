"""The commands that go over data."""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import pickrank
from pickrank.cli import check_report, flags, printing
from pickrank.cli.model_commands import exit_if_refused
from pickrank.errors import InputError
from pickrank.ingest.options import Reading
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.progress import log


@flags.reads_data
def check(
    data: flags.DataArguments,
    reading: Reading,
    encoder: flags.Encoder = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say how the data is understood, what is in it, and what is wrong with it."""
    from pickrank.workflows.check import Check

    checked = Check(data, reading)
    if as_json:
        checked.problems.warn()  # The JSON has to wait for the encoder, and these need not.
    else:
        check_report.as_read(checked.result)
        sys.stdout.flush()
    result = checked.with_encoder(encoder)
    printing.show(result, partial(check_report.as_measured, earlier=checked.result), as_json)
    if result["broken_records"] and not reading["skip_bad"]:
        raise InputError(
            f"{result['broken_records']:,} records are broken; fix them, or --skip-bad"
        )
    if not result["usable_lists"]:
        cause = "no list prefers one candidate to another, so nothing can be learned"
        raise InputError(f"{', '.join(data)}: {cause}")


@flags.reads_data
def prepare(
    data: flags.DataArguments,
    reading: Reading,
    out: Annotated[str, Option(metavar="DIR", help="A new folder, or an s3:// URI.")],
    encoder: flags.Encoder = None,
    workers: flags.Workers = 1,
    gpu: flags.Gpu = False,
    in_process: flags.InProcess = False,
    as_json: flags.AsJson = False,
) -> None:
    """Validate and embed once, into Parquet. DIR is then a DATA."""
    from pickrank.system.storage import Location
    from pickrank.workflows.prepare import prepare as prepare_data

    result = prepare_data(data, Location.of(out), reading, encoder, workers, gpu, in_process)
    printing.show(result, printing.prepared, as_json)


@flags.reads_data
def train(
    data: flags.DataArguments,
    reading: Reading,
    name: Annotated[str, Option(help="The model that gets a new version.")],
    workers: flags.Workers = 1,
    gpu: flags.Gpu = False,
    encoder: flags.Encoder = None,
    tune: Annotated[
        bool, Option("--tune", help="Also fine-tune the encoder, or the base's cross-encoder.")
    ] = False,
    recipe: Annotated[Path | None, Option(help="A YAML file of recipe keys.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One recipe key. Repeatable.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the shuffling.")] = None,
    from_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Continue from this model.")
    ] = None,
    promote: Annotated[bool, Option("--promote", help="Make it champion if it passes.")] = False,
    out: Annotated[str | None, Option(metavar="DIR", help="Also write the bundle here.")] = None,
    storage: Annotated[str | None, Option(help="A folder or s3:// URI for checkpoints.")] = None,
    resume: Annotated[str | None, Option(metavar="RUN", help="Go on with this MLflow run.")] = None,
    in_process: flags.InProcess = False,
    as_json: flags.AsJson = False,
) -> None:
    """Train the heads and the adapters, calibrate, and register one new version."""
    from pickrank.recipe import read_recipe

    result = pickrank.train(
        data,
        name,
        recipe=read_recipe(recipe) | flags.recipe_keys(settings),
        encoder=encoder,
        seed=seed,
        from_model=from_model,
        workers=workers,
        gpu=gpu,
        in_process=in_process,
        promote=promote,
        out=out,
        storage=storage,
        resume=resume,
        tune=tune,
        **reading,
    )
    printing.show(result, printing.trained, as_json)
    if result["gate"]:
        exit_if_refused(result["gate"])


@flags.reads_data
def evaluate(
    model: flags.ModelArgument,
    data: flags.DataArguments,
    reading: Reading,
    report: Annotated[str | None, Option(metavar="F.html", help="Also write a page.")] = None,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Slice by a feature, or by item, query, user or new_item. Repeatable.",
        ),
    ] = None,
    position_bias: Annotated[
        str,
        Option(
            metavar="BIAS",
            help="Weight for position k being seen at the rate k^-BIAS: 0 to 4, or auto.",
        ),
    ] = "0",
    attribution_seconds: Annotated[
        float, Option(min=0, help="For feedback: how old an impression must be to count.")
    ] = ATTRIBUTION_SECONDS,
    workers: Annotated[int, Option(min=0, help="Rank on so many Ray workers.")] = 0,
    history: Annotated[
        str | None, Option(metavar="DATA", help="An earlier log, which only gives histories.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Measure a model beside its base ranker."""
    from pickrank.recipe import make_recipe

    _check_is_not_the_data(report, data)
    result = pickrank.evaluate(
        model,
        data,
        report=report,
        by=by or (),
        position_bias=make_recipe({"position_bias": position_bias}).position_bias,
        attribution_seconds=attribution_seconds,
        history=history,
        workers=workers,
        **reading,
    )
    printing.show(result, printing.evaluation, as_json)


@flags.reads_data
def rank(
    model: flags.ModelArgument,
    data: flags.DataArguments,
    reading: Reading,
    out: Annotated[str | None, Option(help="Write to this file, not standard output.")] = None,
    top_n: Annotated[int | None, Option(help="Results for each list. Default: all.")] = None,
    samples: Annotated[int, Option(help="Monte-Carlo samples. 0: no uncertainty.")] = 256,
    coverage: Annotated[float, Option(help="How often the shortlist should hold the pick.")] = 0.9,
    seed: Annotated[int, Option(help="Selects the Monte-Carlo draws.")] = 0,
    exact: Annotated[
        bool, Option("--exact", help="Run the heads on every sampled vector.")
    ] = False,
    precision: Annotated[
        float | None, Option(help="Add a decision, so that this share of answers is right.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add what each input adds to a score.")
    ] = False,
    exclude: Annotated[
        list[str] | None, Option(metavar="ID", help="Leave that item out. Repeatable.")
    ] = None,
    only: Annotated[
        str | None, Option("--filter", metavar="JSON", help="Keep only the items that match.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Rank on Ray Data. Default: only with RAY_ADDRESS.")
    ] = None,
    gpu: flags.Gpu = False,
) -> None:
    """Write one rank reply for each list, as JSON Lines in input order."""
    from pickrank.schema.parsing import parse
    from pickrank.schema.requests import RankOptions
    from pickrank.schema.wishes import Narrowing
    from pickrank.system.storage import Location, writing_text
    from pickrank.workflows.rank import rank_lines

    _check_is_not_the_data(out, data)
    given = {"top_n": top_n, "samples": samples, "coverage": coverage, "seed": seed, "exact": exact}
    given |= {"precision": precision, "explain": explain}
    workers = workers or int(gpu or bool(os.environ.get("RAY_ADDRESS")))
    try:
        narrowing = parse(Narrowing, {"exclude": exclude, "filter": only and json.loads(only)})
    except json.JSONDecodeError as error:
        raise InputError(f"--filter is not JSON ({error}); write it as a request's") from None
    lines = rank_lines(model, data, reading, parse(RankOptions, given), workers, gpu, narrowing)
    if out is None:
        sys.stdout.writelines(lines)
    else:
        with writing_text(Location.of(out)) as file:
            file.writelines(lines)
        log.info(f"Wrote {out}")


def _check_is_not_the_data(out: str | None, data: list[str]) -> None:
    if out and (out in data or Path(out).resolve() in [Path(each).resolve() for each in data]):
        raise InputError(f"{out}: is the data itself; write to another file")
