"""`pickrank submit`: another command, run as a Ray job."""

import json
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pickrank.cli import flags
from pickrank.errors import InputError, suggest
from pickrank.system.progress import log

_COMMANDS = ("train", "prepare", "rank")


def submit(
    context: typer.Context,
    command: Annotated[list[str], Argument(metavar="COMMAND ...", help="train, prepare or rank.")],
    address: Annotated[str, Option(metavar="URL", help="Ray's dashboard: http://HEAD:8265.")],
    no_wait: Annotated[bool, Option("--no-wait", help="Print the job's id and return.")] = False,
    shared: Annotated[
        list[str] | None, Option(metavar="DIR", help="A folder that every node has. Repeatable.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A variable to send too, such as a secret. Repeatable."),
    ] = None,
) -> None:
    """Run train, prepare or rank as a Ray job, and follow its log."""
    from pickrank.workflows.submit import check_visible

    name, *words = command
    if name not in _COMMANDS:
        raise InputError(f"{name!r} cannot be submitted; {suggest(name, _COMMANDS)}")
    program: Any = context.find_root().command
    submitted = program.get_command(context, name)
    arguments = submitted.make_context(name, list(words)).params
    check_visible(name, arguments, shared or [])
    if name == "train":
        words = _with_recipe_inline(words, arguments)

    from pickrank.cluster.connect import runtime_env
    from pickrank.cluster.jobs import Jobs

    runtime = runtime_env(env or [])
    jobs = Jobs(address)
    jobs.check_versions()
    job_id = jobs.submit([name, *words], runtime)
    if no_wait:
        print(json.dumps({"job_id": job_id}) if arguments.get("as_json") else job_id)
        return
    log.info(f"Submitted {job_id}. Ctrl-C leaves it running; `ray job stop {job_id}` ends it.")
    status = jobs.follow(job_id)
    if arguments.get("as_json"):
        results = [line for line in jobs.log(job_id).splitlines() if line.startswith('{"')]
        if results:
            print(results[-1])
    raise typer.Exit(status)


def _with_recipe_inline(words: list[str], arguments: dict[str, Any]) -> list[str]:
    """Returns the words of a train command, with `--recipe FILE` replaced by `--set` flags.

    The recipe is checked here, before it travels to the cluster. Its flags go ahead of the user's
    own, so that the user's still win.
    """
    from pickrank.recipe import make_recipe, read_recipe

    keys = read_recipe(arguments["recipe"])
    make_recipe(keys | flags.recipe_keys(arguments["settings"]))
    inlined = [f"--set={key}={value}" for key, value in keys.items()]
    previous = ""
    for word in words:
        is_recipe_flag = word.partition("=")[0] == "--recipe"
        is_recipe_file = previous == "--recipe"
        if not (is_recipe_flag or is_recipe_file):
            inlined.append(word)
        previous = word
    return inlined
