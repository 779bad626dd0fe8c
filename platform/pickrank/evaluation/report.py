"""An evaluation as one self-contained HTML page."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pickrank.evaluation.list_table import RANKING_METRICS, Table
from pickrank.evaluation.statistics import ECE_BINS
from pickrank.evaluation.summary import Evaluation
from pickrank.schema.results import Diagnosis, OffPolicyEstimate

_MODEL, _OTHER = "#1f5fbf", "#8a8f98"
_MEANINGS = {
    "ndcg@10": "How high the picks stand among the first ten results. It is 1 if they come first.",
    "mrr": "The mean of 1 divided by the rank of the first pick.",
    "top1": "The share of lists whose first result was picked.",
    "ece": "The mean gap between the confidence and the share that is right. Lower is better.",
    "nll": "How surprised the model is by the picks: their mean negative log-probability.",
    "coverage": "How often the 90% shortlist holds a pick.",
    "shortlist_size": "That shortlist's mean length.",
    "error_auroc": "How well a low confidence spots a wrong first result. Chance gives 0.5.",
    "base": "the base ranker's score",
    "text": "the meaning of the candidate's text or image",
    "vector": "the candidate's vector",
    "words": "the words that it shares with the query",
    "counts": "how often the item is picked",
    "memory": "what similar queries picked in training",
    "history": "what this user picked before",
}
_SLICE_TITLES = {
    "item": "the picked item",
    "query": "whether training saw the query",
    "user": "whether the user has earlier picks",
    "new_item": "whether training saw the picked item",
}


def render_report(
    title: str,
    data: Sequence[str],
    evaluation: Evaluation,
    diagnosis: Diagnosis,
    skipped: int = 0,
    off_policy: OffPolicyEstimate | None = None,
) -> str:
    """Returns the page's HTML, with its charts inside it. `data` says where the lists are from."""
    picks = evaluation.table.picks
    # Each metric has a mean and an interval for the model, the base, the gain and the order shown.
    ranking = defaultdict(list)
    for name in RANKING_METRICS:
        model, base, shown = (picks[f"{ranker}/{name}"] for ranker in ("model", "base", "shown"))
        for values in (model, base, model - base, shown):
            ranking[name].append((picks.mean(values), picks.interval(values)))
    charts = {
        "Reliability: accuracy against confidence": _chart(_reliability, picks),
        "Accuracy against the share answered, surest first": _chart(_automation, picks),
        "Sizes of the 90% shortlist": _chart(_shortlists, picks),
    }
    templates = Environment(loader=PackageLoader("pickrank.evaluation", "."), autoescape=True)
    return templates.get_template("report.html").render(
        title=title,
        data=data,
        summary=evaluation.summary(),
        ranking=ranking,
        charts=charts,
        diagnosis=diagnosis,
        skipped=skipped,
        off_policy=off_policy,
        meanings=_MEANINGS,
        slice_titles=_SLICE_TITLES,
        mistakes=evaluation.mistakes,
    )


def _chart(draw: Callable[[Any, Table], None], picks: Table) -> str:
    """Returns a chart as an SVG in a data URL."""
    figure = Figure((3.9, 3.2), layout="constrained")
    axes = figure.subplots()
    draw(axes, picks)
    axes.spines[["top", "right"]].set_visible(False)
    packed = io.BytesIO()
    figure.savefig(packed, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(packed.getvalue()).decode()}"


def _reliability(axes: Any, picks: Table) -> None:
    bins = np.array_split(picks["model/confidence"].argsort(), ECE_BINS)
    parts = [picks.where(rows) for rows in bins if len(rows)]
    points = [(part.mean(part["model/confidence"]), part.mean(part["correct"])) for part in parts]
    axes.plot([0, 1], [0, 1], "--", color=_OTHER, label="perfect")
    axes.plot(*zip(*points, strict=True), "o-", color=_MODEL, label="model")
    axes.set(xlabel="confidence", ylabel="first result was picked")
    axes.legend(frameon=False)


def _automation(axes: Any, picks: Table) -> None:
    surest_first = picks.where((-picks["model/confidence"]).argsort())
    answered = surest_first.weights.cumsum()
    right = (surest_first.weights * surest_first["correct"]).cumsum()
    rows = np.unique(np.ceil(np.linspace(0.02, 1, 99) * len(right)).astype(int)) - 1
    axes.plot(answered[rows] / answered[-1], right[rows] / answered[rows], color=_MODEL)
    axes.set(xlabel="share answered automatically", ylabel="accuracy", xlim=(0, 1))


def _shortlists(axes: Any, picks: Table) -> None:
    sizes, size_of = np.unique(picks["model/shortlist_size"], return_inverse=True)
    counts = np.bincount(size_of, picks.weights)
    axes.bar(sizes, counts / counts.sum(), color=_MODEL)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set(xlabel="candidates on the shortlist", ylabel="share of lists")
