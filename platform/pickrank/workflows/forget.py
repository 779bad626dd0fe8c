"""Forgetting a user, in every place where pickrank keeps anything of theirs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.feedback import forgetting
from pickrank.feedback.kept_impressions import KeptImpressions
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.stored_copies import clean_folder, clean_log
from pickrank.feedback.traces import Traces
from pickrank.registry import run_files, tracking
from pickrank.schema.results import ForgetResult
from pickrank.settings import artifact_root, default_storage, home
from pickrank.system.home_lock import alone_in_home
from pickrank.system.progress import log
from pickrank.system.storage import Location


class _Left(list[str]):
    """The places that could not be cleaned, each with the reason."""

    @contextmanager
    def unless_cleaned(self, place: object) -> Iterator[None]:
        """Notes the place if the block fails, so that the other places are still cleaned."""
        try:
            yield
        except Exception as error:  # Each kind of artifact store has errors of its own.
            self.append(f"{place} ({first_line(error)})")


def forget(group: str) -> ForgetResult:
    """Removes the user's id and texts, or raises an error that says where some may be left."""
    if not group:
        raise InputError("GROUP is empty; name the user, as requests do")
    store, traces, left = FeedbackStore(), Traces(group), _Left()
    result, has_store = ForgetResult(impressions=0, picks=0, texts=0, test_lists=0), True
    with alone_in_home() as is_alone:
        with left.unless_cleaned("the feedback store"):
            kept = KeptImpressions()
            if has_store := store.is_made() or bool(kept.files()):
                with left.unless_cleaned(kept.folder):
                    kept.move_to(store)
                    if unread := kept.folder.files():
                        raise PickrankError(f"{unread[0]} cannot be read; delete it")
                result = forgetting.forget(store, traces)
                store.erase_deleted_rows()
        for storage in _clean_runs(traces, left):
            _clean_storage(storage, traces, left, is_alone)
        quoted = traces.pattern()
        for file in filter(os.path.isfile, (home() / "logs").rglob("*")):
            with left.unless_cleaned(file):
                clean_log(file, quoted)
        with left.unless_cleaned("the embedded MLflow store"):
            run_files.clear_embedded_messages(quoted)
    if not is_alone:
        left.append("a training that is under way (it may store the user's lists when it ends)")
    if left:
        raise PickrankError(
            f"the user may be left in {'; '.join(left)}. All else is cleaned; see to that, and run "
            "`pickrank forget` again"
        )
    if not has_store:
        missing = f"there is no feedback store at {store.place}"
        if tracking.is_empty() or os.environ.get("PICKRANK_FEEDBACK_URL"):
            raise InputError(
                f"{missing}; set PICKRANK_HOME or PICKRANK_FEEDBACK_URL as for `serve`"
            )
        log.info(f"The versions are cleaned, and {missing}")
    result["test_lists"] = traces.removed_lists
    return result


def _clean_runs(traces: Traces, left: _Left) -> set[Location]:
    """Cleans the files of all MLflow runs, and returns every storage that is or was in use."""
    storages = {default_storage(), str(home() / "storage")}
    # By the folders, as those outlast a run that MLflow no longer knows.
    for folder in sorted(artifact_root().glob("*/*")):
        with left.unless_cleaned(folder):
            clean_folder(Location.of(folder), traces)
    with left.unless_cleaned("MLflow's runs"):
        for run in [] if tracking.is_empty() else run_files.all_runs():
            storages.add(run.data.params.get("storage") or default_storage())
            with left.unless_cleaned(f"the MLflow run {run.info.run_id}"):
                run_files.edit_files_elsewhere(run, lambda copy: clean_folder(copy, traces))
                run_files.clear_error(run, traces.pattern())
    return {Location.of(storage).absolute() for storage in storages}


def _clean_storage(storage: Location, traces: Traces, left: _Left, is_alone: bool) -> None:
    # In the home's own storage, only a job that was killed can then have left anything.
    if is_alone and storage == Location.of(home() / "storage").absolute():
        (storage / "scratch").remove_folder()
    for folder in (storage / "runs", storage / "last-good", storage / "scratch"):
        with left.unless_cleaned(folder):
            clean_folder(folder, traces)
