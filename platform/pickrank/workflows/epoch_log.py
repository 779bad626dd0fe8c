"""`EpochLog`: where a job's epochs go, which is MLflow, the terminal and a checkpoint."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pickrank.errors import PickrankError, first_line
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.system.progress import log, log_step
from pickrank.system.storage import Location
from pickrank.training.trainer import ENDED_AT, EXPECTED_SECONDS, MOST_EPOCHS, SHARE_DONE, Epoch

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
        if epoch.is_finished:
            self._log_metrics(epoch)
        if not pack:
            return
        try:
            if checkpoint := pack():
                self._file.write_bytes(checkpoint)
        except (OSError, PickrankError) as error:
            log.warning(
                f"Cannot write {self._file}, so training goes on without: {first_line(error)}"
            )
        _show(epoch)

    def _log_metrics(self, epoch: Epoch) -> None:
        if not self._metrics:
            from pickrank.registry.metric_queue import MetricQueue

            self._metrics = MetricQueue(self._run_id)
            self._metrics.start()
        metrics = dict(epoch.metrics)
        ended_at = metrics.pop(ENDED_AT, None)
        self._metrics.add(prefixed(epoch.stage, metrics), epoch.number, ended_at)


def _show(epoch: Epoch) -> None:
    metrics, most = epoch.metrics, epoch.metrics[MOST_EPOCHS]
    line = f"Training: {epoch.stage} epoch {epoch.number} of at most {most}"
    if not epoch.is_finished:
        line += f", {metrics[SHARE_DONE]:.0%} done"
    elif (quality := metrics.get(f"eval_{NDCG}")) is not None:
        line += f", nDCG@10 {quality:.3f} on held-out lists"
    epochs_done = epoch.number - 1 + metrics.get(SHARE_DONE, 1)
    log_step(line, epoch.stage, epochs_done / max(most, 1))
    if seconds := metrics.get(EXPECTED_SECONDS):
        log.info(f"Tuning will take about {_duration(seconds)}, and then the data is encoded again")


def prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, float]:
    """Returns the values that are numbers, as MLflow metrics under that prefix."""
    return {f"{prefix}/{key}": value for key, value in values.items() if isinstance(value, float)}


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds), 2)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7_200 else f"{seconds / 3_600:.0f} hours"
