"""Rank, collect clicks, train and promote, round after round, as the daily job does.

The lists and their true picks are real, and the clicks are simulated. pickrank is not told how they
are biased. It ranks, records, trains and gates with a server's own code, but without HTTP.
"""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import pickrank
from data_sets import Ready, as_records, find_sets, ndcg_of, new_folder
from figures import Figures, parser
from people import People
from pickrank.data.hashing import mix
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.evaluation.off_policy import estimate
from pickrank.feedback.impression import Impression
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import FeedbackStore
from pickrank.model.answering import make_reply
from pickrank.model.model import Model
from pickrank.ranker import load_model
from pickrank.recipe import read_recipe
from pickrank.schema.requests import RankOptions
from pickrank.workflows.promote import promote
from traffic import rates, served

FIRST_LISTS, ROUNDS, EXPLORE = 200, 3, 0.2
REPEATS, IMPRESSIONS = 200, 20_000
# The adapters do not change the order, so one epoch of theirs is enough here.
QUICK = {"adapter_epochs": 1}
DAILY = read_recipe(Path(__file__).parents[1] / "jobs/daily.yaml") | QUICK

OTHER_PEOPLE = {
    "bias 2": People(power=2),
    "geometric bias, wrong clicks": People(power=0, decay=0.7, wrong_clicks=0.05),
    "bias 1, drift": People(drift=0.3),
}
# These click twice as much, so their runs take longest.
UNBIASED_PEOPLE = {"no bias": People(power=0)}


def ndcg(model: str, test: Lists) -> float:
    return float(ndcg_of(load_model(model), test).mean())


def train(name: str, labelled: Lists, *more: str, **options: Any) -> str:
    """Returns the new version, as NAME/VERSION."""
    data = [Ready(labelled), *more]
    options = {"recipe": QUICK, "in_process": True} | options
    return f"{name}/{pickrank.train(data, name, **options)['version']}"


def collect(name: str, traffic: Lists, people: People, random: np.random.Generator) -> None:
    """The champion ranks the lists, and the feedback store gets its impressions and the clicks."""
    champion, store, picks = load_model(name), FeedbackStore(), {}
    with closing(Recorder(store)) as recorder:
        for row in np.arange(len(traffic))[:, None]:
            lists, options = champion.embed(traffic[row]), RankOptions(explore=EXPLORE)
            ranking = champion.rank(champion.featurise(lists), options, for_reply=True)
            reply = make_reply(champion, lists, ranking, options)
            impression = Impression.of(champion, lists, ranking, reply, options)
            recorder.record(impression)
            clicks = people.clicks(impression.lists.labels > 0, random)
            picks[reply.request_id] = impression.lists.ids[clicks].tolist()
    for request_id, chosen in picks.items():
        if chosen:
            store.add_picks(request_id, chosen)


def close_the_loop(name: str, lists: Lists, people: People, **keys: Any) -> float:
    """Leaves the last champion under `name`, and returns the bias that the last run used."""
    first, later = np.split(np.arange(len(lists)), [FIRST_LISTS])
    train(name, lists[first])
    promote(name, "1", force=True)
    random, daily = np.random.default_rng(0), {"recipe": DAILY | keys, "promote": True}
    for number, rows in enumerate(np.array_split(later, ROUNDS)):
        collect(name, people.later_picks(lists[rows]) if number else lists[rows], people, random)
        newest = train(name, lists[first], f"feedback:{name}", from_model=name, **daily)
    return load_model(newest).manifest.position_bias.with_propensities


def off_policy(figures: Figures, logger: Model, target: Model, test: Lists) -> None:
    """The first model logs, with its real propensities, and the last one is estimated."""
    logged, ours = (
        model.rank(model.featurise(model.embed(test)), RankOptions(explore=EXPLORE), for_reply=True)
        for model in (logger, target)
    )
    all_chances = np.empty(len(test.ids))
    all_chances[logged.order] = np.concatenate([each.propensities for each in logged.explored])
    chances, is_right = all_chances[ours.firsts], test.picked[ours.firsts]
    truth, random, held, widths = np.mean(is_right), np.random.default_rng(0), 0, []
    for _ in range(REPEATS):
        rows = random.integers(len(test), size=IMPRESSIONS)
        agrees = random.random(IMPRESSIONS) < (propensities := np.take(chances, rows))
        if interval := estimate(agrees, propensities, agrees & np.take(is_right, rows))["interval"]:
            held += interval[0] <= truth <= interval[1]
            widths.append(interval[1] - interval[0])
    figures.add("simulated: off-policy estimates that were declined", 1 - len(widths) / REPEATS)
    figures.add("simulated: the 95% interval's mean width", np.mean(widths) if widths else None)
    figures.add("simulated: repeats whose interval holds the true rate", held / REPEATS, 0.9)


def main(figures: Figures, lists: Lists, test: Lists, others: dict[str, People]) -> None:
    # Whole groups in a random order, as if they came one after another.
    lists = lists[mix(ListKeys.of([lists]).groups_or_queries).argsort(stable=True)]
    true_model = train("true", lists)
    figures.add("trained on all the true picks: nDCG@10", best := ndcg(true_model, test))

    def loop(name: str, label: str, people: People, **keys: Any) -> float:
        bias = close_the_loop(name, lists, people, **keys)
        start, end = (ndcg(model, people.later_picks(test)) for model in (f"{name}/1", name))
        figures.add(f"simulated, {label}: the bias used", bias)
        figures.add(f"simulated, {label}: nDCG@10 at the start", start)
        figures.add(f"simulated, {label}: nDCG@10", end, at_least=start + 0.1)
        return end

    corrected = loop("auto", "bias 1", People())
    plain = loop("plain", "bias 1, not corrected", People(), position_bias=0)
    start = ndcg("auto/1", test)
    share = (corrected - start) / (best - start)
    figures.add("simulated: the loop's share of the true picks' gain", share, 0.7)
    figures.add("simulated: corrected less not corrected", corrected - plain, 1e-9)
    off_policy(figures, load_model("auto/1"), load_model("auto"), test)
    for number, (label, people) in enumerate(others.items()):
        loop(f"other-{number}", label, people)

    with served(true_model, "--feedback") as recording, served(true_model) as forgetting:
        with_it, without = rates(
            [recording, forgetting], as_records(sample_of(lists, SampleSize(2000, 10**6)))
        )
    figures.add("recording's share of throughput", 1 - with_it / without, at_most=0.15)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--long", action="store_true", help="also run the loop with no bias")
    arguments = flags.parse_args()
    sets = find_sets(arguments.data)
    data = next((each for each in sets if each.name == "star-replies"), sets[0])
    lists, test = data.embedded("train").with_choice(), data.test
    os.environ["PICKRANK_HOME"] = str(new_folder())
    with Figures(arguments.json) as figures:
        main(figures, lists, test, OTHER_PEOPLE | (UNBIASED_PEOPLE if arguments.long else {}))
