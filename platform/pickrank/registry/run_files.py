"""The files and tags of every run, deleted ones too, for taking a user out of them."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow.entities import Run, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pickrank.registry import embedded, moving, tracking
from pickrank.registry.pyfunc import BUNDLE, REPORT, TEST_LISTS
from pickrank.settings import artifact_root
from pickrank.stored.bundle import MANIFEST
from pickrank.system.storage import Location, scratch_folder

_REMOVED = "(removed, as it quoted a user who was forgotten)"
_ERROR_TAG = "pickrank.error"


def all_runs() -> list[Run]:
    """Returns the runs of pickrank's experiments. A deleted one still has its files."""
    client = tracking.connect()
    with tracking.mlflow_errors():
        ours = "name LIKE 'pickrank/%'"
        experiments = _paged(client.search_experiments, ViewType.ALL, filter_string=ours)
        return [
            run
            for each in experiments
            for run in _paged(client.search_runs, [each.experiment_id], run_view_type=ViewType.ALL)
        ]


def edit_files_elsewhere(run: Run, edit: Callable[[Location], object]) -> None:
    """Lets `edit` change a run's test lists, report and manifest, unless they lie in the home."""
    uri = tracking.located(run.info.artifact_uri)
    if moving.path_of(uri).is_relative_to(artifact_root()):
        return
    with tracking.mlflow_errors(), scratch_folder() as copy:
        files = get_artifact_repository(uri, tracking_uri=tracking.tracking_uri())
        for path in (TEST_LISTS, REPORT, f"model/{BUNDLE}/{MANIFEST}"):
            if path in (each.path for each in files.list_artifacts(_folder_of(path))):
                files.download_artifacts(path, copy.uri)
        before = {name: (copy / name).read_bytes() for name in copy.files()}
        edit(copy)
        # The test lists go last, since a second try finds the user's texts by them.
        for name in sorted(before, key=lambda name: name.startswith(TEST_LISTS)):
            if not (copy / name).exists():
                files.delete_artifacts(name)
            elif (copy / name).read_bytes() != before[name]:
                files.log_artifact(str(Path(copy.uri, name)), _folder_of(name))


def clear_error(run: Run, quoted: re.Pattern[str]) -> None:
    """Clears the tag of a run on an MLflow server, if its error quotes the user."""
    if not tracking.is_embedded() and quoted.search(run.data.tags.get(_ERROR_TAG, "")):
        with tracking.mlflow_errors():
            tracking.connect().set_tag(run.info.run_id, _ERROR_TAG, _REMOVED)


def clear_embedded_messages(quoted: re.Pattern[str]) -> None:
    """Clears the errors that quote the user, from runs and from the gate's verdicts, for good."""
    if not embedded.is_made():
        return
    with tracking.mlflow_errors(), closing(sqlite3.connect(embedded.database(), 20)) as database:
        database.create_function("quotes", 1, lambda text: bool(quoted.search(text or "")))
        with database:
            database.execute(
                "UPDATE tags SET value = ? WHERE key = ? AND quotes(value)", (_REMOVED, _ERROR_TAG)
            )
            verdicts = "SELECT rowid, value FROM model_version_tags WHERE key = 'pickrank.gate'"
            for row, value in database.execute(verdicts).fetchall():
                verdict = json.loads(value)
                # Only a refusal can quote a list.
                if not verdict.get("passed") and quoted.search(verdict.get("reason", "")):
                    cleared = json.dumps(verdict | {"reason": _REMOVED})
                    update = "UPDATE model_version_tags SET value = ? WHERE rowid = ?"
                    database.execute(update, (cleared, row))
        database.execute("VACUUM")


def _folder_of(path: str) -> str | None:
    return str(PurePosixPath(path).parent) if "/" in path else None


def _paged(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        if not (token := page.token):
            return
