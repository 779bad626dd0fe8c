"""`EpochLog`: where a job's epochs go, which is MLflow, the terminal and a checkpoint."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pickrank.errors import PickrankError, first_line
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.system.progress import log
from pickrank.system.storage import Location
from pickrank.system.terminal import step_line
from pickrank.training.trainer import ENDED_AT, EXPECTED_SECONDS, MOST_EPOCHS, Epoch

if TYPE_CHECKING:
    from pickrank.registry.metric_queue import MetricQueue


class EpochLog:
    """Takes the epochs of one job. A copy of it in Ray Train's controller logs to the same run."""

    def __init__(
        self, run_id: str, checkpoint_file: Location, metrics: "MetricQueue | None" = None
    ) -> None:
        self._run_id, self._file, self._metrics = run_id, checkpoint_file, metrics

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._run_id, self._file)

    def checkpoint(self) -> bytes | None:
        return self._file.read_bytes() if self._file.exists() else None

    def __call__(self, epoch: Epoch, pack: Callable[[], bytes] | None) -> None:
        if not self._metrics:
            from pickrank.registry.metric_queue import MetricQueue

            self._metrics = MetricQueue(self._run_id)
            self._metrics.start()
        metrics = dict(epoch.metrics)
        ended_at, most_epochs = metrics.pop(ENDED_AT, None), metrics.pop(MOST_EPOCHS, None)
        self._metrics.add(prefixed(epoch.stage, metrics), epoch.number, ended_at)
        if not pack:
            return
        try:
            if checkpoint := pack():
                self._file.write_bytes(checkpoint)
        except (OSError, PickrankError) as error:
            log.warning(
                f"Cannot write {self._file}, so training goes on without: {first_line(error)}"
            )
        quality = metrics.get(f"eval_{NDCG}")
        so_far = "" if quality is None else f", nDCG@10 {quality:.3f} on the validation lists"
        log.info(step_line(epoch.stage, epoch.number, most_epochs) + so_far)
        if seconds := metrics.get(EXPECTED_SECONDS):
            log.info(f"Tuning will take about {_duration(seconds)}")


def prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, float]:
    """Returns the values that are numbers, as MLflow metrics under that prefix."""
    return {f"{prefix}/{key}": value for key, value in values.items() if isinstance(value, float)}


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds), 2)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7_200 else f"{seconds / 3_600:.0f} hours"
