"""`MetricQueue`: a run's metrics on their way to MLflow."""

import re
import threading
import time
from collections.abc import Iterable, Mapping

from mlflow.entities import Metric

from pickrank.registry import tracking
from pickrank.system.progress import log

RETRY_SECONDS = 2
_METRICS_PER_CALL = 1_000

# A metric's key and step → its value and its time in milliseconds.
Points = dict[tuple[str, int], tuple[float, int]]


class MetricQueue:
    """Sends metrics in the background, and lets them wait while MLflow is down.

    MLflow stores a point only once if its time is the same too, so two processes may both send it.
    """

    def __init__(self, run_id: str, logged: Iterable[tuple[str, int]] = ()) -> None:
        self._run_id, self._logged = run_id, set(logged)
        self._client = tracking.connect()
        self.unsent: Points = {}
        self._sending = threading.Lock()

    def add(self, metrics: Mapping[str, float], step: int = 0, at: float | None = None) -> None:
        """Queues metrics. One that the run has is left out, so a resumed run may repeat some."""
        for name, value in metrics.items():
            if (point := (metric_key(name), step)) not in self._logged:
                self._logged.add(point)
                self.unsent[point] = value, int((at or time.time()) * 1000)

    def start(self) -> threading.Event:
        """Starts to send, until the event that it returns is set."""
        is_over = threading.Event()
        threading.Thread(target=self._send_until, args=[is_over], daemon=True).start()
        return is_over

    def send(self) -> None:
        with self._sending, tracking.mlflow_errors():
            while points := list(self.unsent.copy().items())[:_METRICS_PER_CALL]:
                metrics = [Metric(key, value, at, step) for (key, step), (value, at) in points]
                self._client.log_batch(self._run_id, metrics=metrics)
                for point, _ in points:
                    del self.unsent[point]

    def _send_until(self, is_over: threading.Event) -> None:
        is_down = False
        while not is_over.wait(RETRY_SECONDS):
            try:
                self.send()
                is_down = False
            except tracking.RegistryError as error:
                if not is_down:
                    log.warning(f"Training goes on, and its metrics wait: {error}")
                is_down = True


def metric_key(name: str) -> str:
    """Returns a metric's name as MLflow takes it, which is with no "@"."""
    return name.replace("@", "_at_")


def metric_name(key: str) -> str:
    return re.sub(r"_at_(?=\d)", "@", key)
