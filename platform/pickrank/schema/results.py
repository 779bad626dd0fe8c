"""What the commands return: the types of the JSON that `--json` prints.

At run time they are plain dicts, which is what `pickrank.train` and `pickrank.evaluate` return.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

# Metrics by name: "ndcg@10", "mrr" and "top1" of an order, and "ece", "nll", "coverage",
# "shortlist_size" and "error_auroc" of probabilities. One that the lists cannot show is None.
Metrics = Mapping[str, float | None]

Gain = TypedDict("Gain", {"ndcg@10": float, "interval": list[float]})


class AutomationRow(TypedDict):
    """The share of lists with at least that confidence, and how often their first is right."""

    confidence: float
    share: float
    accuracy: float | None


class DecisionRow(TypedDict):
    """The share of lists that a `target` precision answers, and their precision.

    The intervals are 95%. `note` says why the model answers nothing at that target.
    """

    target: float
    answered: float
    answered_interval: list[float]
    precision: float | None
    precision_interval: list[float] | None
    note: str | None


class NoPickQuality(TypedDict):
    """The lists with no pick and their share, and how well `no_pick` tells them from the others."""

    lists: int
    share: float
    auroc: float | None
    ece: float


class QuerySlice(TypedDict):
    """The metrics of some of the lists. They are None if there are no such lists."""

    lists: int
    model: Metrics | None
    base: Metrics | None


class RetrievalQuality(TypedDict):
    """The share of the picks that retrieval found, among how many candidates, and a baseline."""

    recall: float
    candidates: float
    popularity: Metrics


class Summary(TypedDict):
    """A model's metrics on some lists, beside those of its base and of the order shown."""

    lists: int
    weighted: bool
    position_bias: float
    model: Metrics
    base: Metrics
    base_ranker: str
    shown: Metrics
    gain: Gain
    # Under "seen" and "unseen". None if the model does not say which queries it trained on.
    queries: dict[str, QuerySlice] | None
    softmax: Metrics
    automation: list[AutomationRow]
    # These two also count the lists with no pick.
    decisions: list[DecisionRow]
    no_pick: NoPickQuality | None
    retrieval: RetrievalQuality | None


class OffPolicyEstimate(TypedDict):
    """How often a model's first result would have been picked, or why that was `declined`."""

    impressions: int
    effective_sample_size: float
    logged_pick_rate: float | None
    pick_rate: float | None
    interval: list[float] | None
    declined: str | None
    # Impressions that did not explore, where only the others could give an estimate.
    left_out: int


class SliceRow(TypedDict):
    """The metrics of the lists that have one value. `interval` is that of the model's nDCG@10."""

    value: str
    lists: int
    model: Metrics
    base: Metrics
    shown: Metrics
    interval: list[float] | None


class Confusion(TypedDict):
    """How many lists had that pick, and that other candidate first."""

    picked: str
    first: str
    lists: int


class WorseList(TypedDict):
    """A list that the model ranks worse than its rival does. `loss` is in nDCG@10."""

    query: str
    picked: str
    first: str
    rank: int
    rank_before: int
    loss: float


class Diagnosis(TypedDict):
    """What `evaluate` adds with `by` or `report`."""

    slices: dict[str, list[SliceRow]]
    # Each cause's share of the differences between scores, the largest first.
    importance: dict[str, float]
    confusions: list[Confusion]
    compared_with: str
    most_worse: list[WorseList]


class Evaluated(TypedDict):
    """What every result of `evaluate` has. `skipped` counts the lists that offer no choice."""

    name: str
    version: str
    skipped: int
    # Only where the data has feedback.
    off_policy: NotRequired[OffPolicyEstimate]


class EvaluateResult(Evaluated, Summary):
    """The result of `evaluate`. With `by` or `report`, it has the keys of `Diagnosis` too."""


class FeedbackOnlyResult(Evaluated):
    """The result of `evaluate` on feedback in which no list offers a choice."""

    lists: int
    model: None
    base: None


class Verdict(TypedDict):
    """What the gate found."""

    passed: bool
    reason: str
    lists: int
    # Under "candidate", "base", "shown" and, if there is one, "champion".
    metrics: dict[str, Metrics]
    # Whether the metrics are weighted, and for what position bias.
    weighted: bool
    position_bias: float
    # The candidate's nDCG@10 less its rival's, and the 95% interval of that.
    gain: float | None
    interval: list[float] | None
    # Under "candidate" and, if there is one, "champion".
    decisions: dict[str, list[DecisionRow]]
    # What changes for existing requests, without breaking them all.
    warnings: list[str]


class PromoteResult(Verdict):
    """The result of `promote`. `promoted` says whether the alias moved."""

    name: str
    version: str
    alias: str
    promoted: bool
    champion_version: str | None


class RollbackResult(TypedDict):
    """The result of `rollback`. `version` is None if a challenger was withdrawn."""

    name: str
    version: str | None
    alias: str
    previous_version: str


class RegisterResult(TypedDict):
    """The result of `register`."""

    name: str
    version: str
    run_id: str


class TrainResult(RegisterResult):
    """The result of `train`. `test` is None with no test lists, and `gate` without --promote."""

    test: Summary | None
    gate: PromoteResult | None


class DemoCase(TypedDict):
    """An image that the demo's model never saw, with the base's guess and the model's."""

    image: list[float]
    written: str
    before: str
    after: str
    confidence: float
    action: str


class DemoResult(TrainResult):
    """The result of `demo`: the training, some new images, and the whole reply for the last."""

    cases: list[DemoCase]
    image: list[float]
    written: str
    reply: dict[str, Any]


class PrepareResult(TypedDict):
    """The result of `prepare`."""

    out: str
    encoder: str | None
    lists: int
    candidates: int
    dim: int


class ForgetResult(TypedDict):
    """The result of `forget`: how many rows of each kind it removed."""

    impressions: int
    picks: int
    texts: int
    test_lists: int


class PruneResult(TypedDict):
    """The result of `prune`."""

    removed: int


class LiveRate(TypedDict):
    """The share of a version's impressions that got a pick, with its 95% interval."""

    impressions: int
    pick_rate: float
    interval: list[float]


class LivePromise(TypedDict):
    """A rate on some live requests, with its 95% interval, beside the rate that was promised."""

    requests: int
    rate: float
    interval: list[float]
    promised: float
    is_broken: bool


class LiveQuality(TypedDict):
    """How a version kept its promises `since` a time. One that got no feedback is None."""

    since: float
    precision: LivePromise | None
    coverage: LivePromise | None
    novel: LivePromise


class VersionRow(TypedDict):
    """One registered version, with its metrics on its own test lists."""

    name: str
    version: str
    aliases: list[str]
    created: str
    run_id: str | None
    test_lists: int | None
    weighted: bool
    model: Metrics
    base: Metrics
    live: LiveRate | None
    recent: LiveQuality | None


class ModelsResult(TypedDict):
    """The result of `models`."""

    versions: list[VersionRow]


class ProblemRow(TypedDict):
    """One kind of problem in some data."""

    kind: str
    count: int
    meaning: str
    examples: list[str]


class DataCounts(TypedDict):
    """What is in some data."""

    lists: int
    candidates: int
    picks: int
    usable_lists: int
    splits: dict[str, int]
    # Under "min", "median" and "max".
    list_length: dict[str, int]
    picks_by_position: dict[str, int]


BaseQuality = TypedDict(
    "BaseQuality", {"ranker": str, "lists": int, "ndcg@10": float, "mrr": float, "top1": float}
)


class ColumnRow(TypedDict):
    """How one column was typed, with one of its cells and the value that this became."""

    name: str
    read_as: str
    cell: str
    value: Any


class LayoutRow(TypedDict):
    """How one part of the input was understood. Its format may also be "catalogue" or "clicks"."""

    format: str
    rows: int
    # Each field's name in the data → what it became.
    used: dict[str, str]
    # Each field that was not used → the name that was probably meant, if any.
    unused: dict[str, str | None]
    columns: list[ColumnRow]


class FeatureRow(TypedDict):
    """One feature of the data's queries or candidates."""

    of: str
    name: str
    kind: str
    # The share that lack it, and its number of values, which is counted up to 10,000.
    missing: float
    distinct: int


class ExampleRecord(TypedDict):
    """One list as it was read, with long texts cut short and only a few of its candidates."""

    place: str
    record: dict[str, Any]
    more_candidates: int


class CheckResult(DataCounts):
    """The result of `check`."""

    layout: list[LayoutRow]
    examples: list[ExampleRecord]
    catalogue_items: int
    features: list[FeatureRow]
    base: BaseQuality | None
    broken_records: int
    skipped_file: str | None
    problems: list[ProblemRow]


class ImportResult(TypedDict):
    """What `pickrank import` stored. `skipped` counts the lists that lack a user or a time."""

    name: str
    picks: int
    users: int
    skipped: int


class ReviewResult(TypedDict):
    """What `pickrank review` wrote, and how many of those rows were drawn at random."""

    out: str
    rows: int
    random: int
    unlabelled: int


class Side(TypedDict):
    """One version's totals in a trial."""

    users: int
    requests: int
    picks: int
    value: float


class Lift(TypedDict):
    """The challenger's gain as a share of the champion's rate, with an interval for every look."""

    lift: float
    interval: list[float]


class Split(TypedDict):
    """The challenger's share of the users."""

    set: float
    observed: float
    is_as_set: bool


class Comparison(TypedDict):
    """A challenger against its champion. The verdict is "promote", "drop" or "wait"."""

    champion: Side
    challenger: Side
    days: float
    picks: Lift | None
    value: Lift | None
    split: Split
    verdict: str
    reason: str
    wait_days: float | None


class CompareResult(Comparison):
    """What `pickrank compare` prints. Its times are in seconds since 1970."""

    name: str
    versions: dict[str, str]
    since: float
    until: float
