"""The commands and their flags."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pickrank
from pickrank.cli import printing
from pickrank.errors import GateRefusedError, InputError, quote
from pickrank.progress import log

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

Data = Annotated[str, Argument(metavar="DATA", help="Picks, as JSON Lines (gzip too) or Parquet.")]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="NAME (its champion), NAME@alias, NAME/VERSION, a models:/ URI or a bundle folder.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on.")]


@app.callback(invoke_without_command=True)
def pickrank_program(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
    debug: Annotated[bool, Option("--debug", help="Add the traceback to an error.")] = False,
) -> None:
    """Learn from what people pick, and serve rankings that say how sure they are."""
    if version:
        print(pickrank.__version__)
        raise typer.Exit


@app.command()
def demo(as_json: AsJson = False) -> None:
    """Run the whole path on handwritten digits: train, promote, serve, one request, stop."""
    from pickrank.workflows.demo import run_demo

    printing.show(run_demo(), printing.demo, as_json)


@app.command()
def train(
    data: Data,
    name: Annotated[str, Option(help="The model that gets a new version.")],
    workers: Annotated[int, Option(min=1, help="Data-parallel Ray Train workers.")] = 1,
    gpu: Annotated[bool, Option("--gpu", help="Give each worker a GPU.")] = False,
    encoder: Annotated[str | None, Option(help="A sentence-transformers name or folder.")] = None,
    recipe: Annotated[Path | None, Option(help="A YAML file of recipe keys.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One recipe key. Repeatable.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the shuffling.")] = None,
    from_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Continue from this model.")
    ] = None,
    promote: Annotated[bool, Option("--promote", help="Make it champion if it passes.")] = False,
    out: Annotated[Path | None, Option(help="Also write the bundle to this folder.")] = None,
    in_process: Annotated[bool, Option("--in-process", help="Train without Ray.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train the head and the adapters, calibrate, and register one new version."""
    from pickrank.training.recipe import read_recipe

    result = pickrank.train(
        data,
        name,
        recipe=read_recipe(recipe) | dict(map(_key_and_value, settings or [])),
        encoder=encoder,
        seed=seed,
        from_model=from_model,
        workers=workers,
        gpu=gpu,
        in_process=in_process,
        promote=promote,
        out=out,
    )
    printing.show(result, printing.trained, as_json)
    if promote:
        _exit_if_refused(result["gate"])


@app.command()
def evaluate(model: Model, data: Data, as_json: AsJson = False) -> None:
    """Measure a model beside its base ranker."""
    printing.show(pickrank.evaluate(model, data), printing.evaluation, as_json)


@app.command()
def rank(
    model: Model,
    data: Data,
    out: Annotated[Path | None, Option(help="Write to this file, not standard output.")] = None,
    top_n: Annotated[int | None, Option(help="Results for each list. Default: all.")] = None,
    samples: Annotated[int, Option(help="Monte-Carlo samples. 0: scores only.")] = 256,
    coverage: Annotated[float, Option(help="How often the shortlist should hold the pick.")] = 0.9,
    seed: Annotated[int, Option(help="Selects the Monte-Carlo draws.")] = 0,
    exact: Annotated[bool, Option("--exact", help="Run the head on every sample.")] = False,
) -> None:
    """Write one rank reply for each list, as JSON Lines in input order."""
    from pickrank.data.records import parse
    from pickrank.messages import RankOptions
    from pickrank.storage import writing_file
    from pickrank.workflows.evaluate import rank_file

    flags = {"top_n": top_n, "samples": samples, "coverage": coverage, "seed": seed, "exact": exact}
    lines = (
        json.dumps(reply) + "\n" for reply in rank_file(model, data, parse(RankOptions, flags))
    )
    if out is None:
        sys.stdout.writelines(lines)
    elif out.exists() and Path(data).exists() and out.samefile(data):
        raise InputError(f"{out}: is the data itself; choose another --out")
    else:
        with writing_file(out) as file:
            file.writelines(lines)


@app.command()
def models(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Default: all models.")] = None,
    as_json: AsJson = False,
) -> None:
    """List versions with their aliases and test metrics."""
    from pickrank.registry.versions import describe_versions

    printing.show({"versions": describe_versions(name)}, printing.versions, as_json)


@app.command()
def promote(
    name: Annotated[str, Argument(metavar="NAME")],
    version: Annotated[str, Argument(metavar="VERSION")],
    data: Annotated[str | None, Option(help="Judge on these lists, not the stored ones.")] = None,
    alias: Annotated[str, Option(help="The alias to move.")] = "champion",
    force: Annotated[bool, Option("--force", help="Move it even if the gate refuses.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a version champion, if it is no worse on held-out lists."""
    from pickrank.workflows.promote import promote as promote_version

    result = promote_version(name, version, data, alias, force)
    printing.show(result, printing.promotion, as_json)
    _exit_if_refused(result)


@app.command()
def serve(model: Model, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve a model on Ray Serve, until Ctrl-C."""
    from pickrank.serving.server import serving

    with serving(model, host, port) as url, suppress(KeyboardInterrupt):
        log.info(f"Ready at {url}: POST /v1/rank, or open /docs. Ctrl-C stops it.")
        while True:
            time.sleep(1)


@app.command()
def ui(host: Host = "127.0.0.1", port: Port = 5000) -> None:
    """Open the MLflow UI on the embedded store, until Ctrl-C."""
    from pickrank.registry.ui import run_ui

    with suppress(KeyboardInterrupt):
        run_ui(host, port)


def _key_and_value(setting: str) -> tuple[str, str | None]:
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {quote(setting)} has no value; write --set KEY=VALUE")
    return key, None if value.lower() in ("", "null", "none") else value


def _exit_if_refused(gate: dict[str, Any]) -> None:
    if not gate["promoted"]:
        name, version = gate["name"], gate["version"]
        raise GateRefusedError(
            f"{name}/{version} was not promoted: {gate['reason']}. "
            f"`pickrank promote {name} {version} --force` overrides the gate"
        )
