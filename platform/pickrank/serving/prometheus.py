"""Prometheus metrics. Replicas send their observations to one process, which sums them."""

from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from pickrank.schema.results import LiveQuality

_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Observation(NamedTuple):
    """An amount to add to a counter, or a value to record in a histogram."""

    metric: str
    labels: tuple[str, ...] = ()
    value: float = 1


class PrometheusMetrics:
    """The server's Prometheus metrics, summed over all replicas."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        common = {"namespace": "pickrank", "registry": self._registry}
        model = ["model", "version"]
        counters = {
            "requests": ("Requests, by route and status.", ["route", "status", *model]),
            "rankings": ("Rankings, by the version that gave them.", model),
            "decisions": ("Decisions, by their action.", [*model, "action"]),
            "picks": ("Feedback calls that were acknowledged.", model),
            "impressions_lost": ("Impressions that were lost while the store was down.", []),
            "histories_missed": (
                "Rankings without a history, as the store was slow or down.",
                model,
            ),
        }
        histograms = {
            "request_seconds": ("Time in the replica.", ["route", *model], _SECONDS),
            "confidence": ("The first result's probability.", model, _SHARES),
            "novelty": ("Uniform on traffic like the training data.", model, _SHARES),
        }
        self._counters = {
            name: Counter(name, text, labels, **common)  # type: ignore[arg-type]
            for name, (text, labels) in counters.items()
        }
        self._histograms = {
            name: Histogram(name, text, labels, buckets=buckets, **common)  # type: ignore[arg-type]
            for name, (text, labels, buckets) in histograms.items()
        }
        self._replicas = Gauge("replicas", "Replicas that hold a version.", model, **common)  # type: ignore[arg-type]
        self._problems = Gauge("model_problems", "Reasons why an alias is not followed.", **common)  # type: ignore[arg-type]

        gauges = {
            "live_precision": "The share of recent answers with feedback that were right.",
            "live_coverage": "The share of recent shortlists with a pick that held it.",
            "live_novel_share": "The share of recent queries that were novel.",
        }
        self._live = [Gauge(name, text, model, **common) for name, text in gauges.items()]  # type: ignore[arg-type]
        text = "1 if recent evidence says that the promise is broken."
        self._broken = Gauge("promise_broken", text, [*model, "promise"], **common)  # type: ignore[arg-type]

    def set_live(self, by_model: Mapping[str, Mapping[str, LiveQuality]]) -> None:
        for gauge in (*self._live, self._broken):
            gauge.clear()
        each = ((model, *pair) for model, own in by_model.items() for pair in own.items())
        for model, version, quality in each:
            promises = {name: quality[name] for name in ("precision", "coverage", "novel")}
            for gauge, (name, promise) in zip(self._live, promises.items(), strict=True):
                if promise:
                    gauge.labels(model, version).set(promise["rate"])
                    self._broken.labels(model, version, name).set(promise["is_broken"])

    def observe(self, observations: list[Observation]) -> None:
        for name, labels, value in observations:
            if counter := self._counters.get(name):
                series = counter.labels(*labels) if labels else counter
                series.inc(value)
            else:
                self._histograms[name].labels(*labels).observe(value)

    def text(self, held: list[tuple[str, str]], problems: int) -> bytes:
        """Returns all metrics in Prometheus's text format.

        `held` has a model and version once for each replica that holds it. `problems` is the number
        of reasons why an alias is not being followed.
        """
        self._replicas.clear()
        for release in held:
            self._replicas.labels(*release).inc()
        self._problems.set(problems)
        return generate_latest(self._registry)
