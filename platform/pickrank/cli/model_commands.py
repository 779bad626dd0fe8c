"""The commands that work on the registry."""

from typing import Annotated

from typer import Argument, Option

from pickrank.cli import flags, printing
from pickrank.errors import GateRefusedError
from pickrank.ingest.options import Reading
from pickrank.schema.results import PromoteResult


@flags.reads_data
def register(
    model: flags.ModelArgument,
    reading: Reading,
    name: Annotated[str | None, Option(help="Default: the model's own.")] = None,
    counts: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Add these lists' picks to its counts. Repeatable."),
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Register a bundle as a new version, or any model with today's --catalogue or --counts."""
    from pickrank.workflows.register import register as register_model

    printing.show(register_model(model, name, reading, counts), printing.registered, as_json)


def models(name: flags.AnyName = None, as_json: flags.AsJson = False) -> None:
    """List versions with their aliases, test metrics and live pick rates."""
    from pickrank.workflows.list_versions import list_versions

    printing.show(list_versions(name), printing.versions, as_json)


@flags.reads_data
def promote(
    name: flags.Name,
    version: Annotated[str, Argument(metavar="VERSION")],
    reading: Reading,
    data: Annotated[
        list[str] | None, Option(help="Judge on these lists, not the stored ones. Repeatable.")
    ] = None,
    alias: flags.Alias = "champion",
    force: Annotated[bool, Option("--force", help="Move it even if the gate refuses.")] = False,
    position_bias: Annotated[
        float | None, Option(min=0, max=4, help="Weight for this bias, not the version's own.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Make a version champion, if it is no worse on held-out lists."""
    from pickrank.workflows.promote import promote as promote_version

    result = promote_version(name, version, data or None, reading, alias, force, position_bias)
    printing.show(result, printing.promotion, as_json)
    exit_if_refused(result)


def rollback(
    name: flags.Name, alias: flags.Alias = "champion", as_json: flags.AsJson = False
) -> None:
    """Return to the previous champion, or with --alias challenger, withdraw the challenger."""
    from pickrank.workflows.promote import rollback as roll_back

    printing.show(roll_back(name, alias), printing.rollback, as_json)


def exit_if_refused(gate: PromoteResult) -> None:
    if not gate["promoted"]:
        name, version = gate["name"], gate["version"]
        alias = "" if gate["alias"] == "champion" else f" --alias {gate['alias']}"
        raise GateRefusedError(
            f"{name}/{version} was not promoted: {gate['reason']}. "
            f"`pickrank promote {name} {version}{alias} --force` overrides the gate"
        )
