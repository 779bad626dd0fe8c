"""LightGBM on the columns that an expert would build by hand, for the sets that have features.

It shares no code with pickrank's signals. Its counts go on growing through the test file, as they
would in a feature store, where pickrank's stay as they were at the end of training.
"""

import re
from collections import Counter, defaultdict
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer

from pickrank.data.lists import EmbeddedLists
from pickrank.schema.features import tags_of

FOLDS = 5
TREES = [
    {"num_leaves": 7, "min_data_in_leaf": 20, "objective": "lambdarank"},
    {"num_leaves": 31, "min_data_in_leaf": 100, "objective": "lambdarank"},
    {"num_leaves": 15, "min_data_in_leaf": 50, "objective": "binary"},
]


def expert_scores(lists: EmbeddedLists, is_test: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Trains on the other lists, and returns the scores of the test lists that offer a choice."""
    table = pd.concat([_fields(lists), _words(lists), _counts(lists, is_test)], axis=1)
    if not np.isnan(lists.timestamps).any():
        table = pd.concat([table, _history(lists)], axis=1)
    # A fifth of the groups choose the settings and the number of trees.
    is_validation = pd.factorize(lists.groups)[0] % FOLDS == 0
    usable = lists.offers_choice & ~is_test

    def part(keep: NDArray[np.bool_]) -> lightgbm.Dataset:
        members = keep[lists.list_of]
        options = {"feature_pre_filter": False, "verbose": -1}
        return lightgbm.Dataset(
            table[members], lists.labels[members], group=lists.lengths[keep], params=options
        )

    tried = []
    for trees in TREES:
        settings = {"metric": "ndcg", "eval_at": 10, "learning_rate": 0.05, **trees}
        settings |= {"feature_fraction": 0.6, "cat_smooth": 50, "cat_l2": 50, "num_threads": 1}
        stopping = lightgbm.early_stopping(50, verbose=False)
        held_out = [part(usable & is_validation)]
        booster = lightgbm.train(
            settings, part(usable & ~is_validation), 1000, held_out, callbacks=[stopping]
        )
        tried.append((booster.best_score["valid_0"]["ndcg@10"], booster.best_iteration, settings))
    _, rounds, settings = max(tried, key=lambda each: each[0])
    booster = lightgbm.train(settings, part(usable), int(1.1 * rounds) + 1)
    return np.asarray(booster.predict(table[(is_test & lists.offers_choice)[lists.list_of]]))


def _fields(lists: EmbeddedLists) -> pd.DataFrame:
    """Numbers, categories, each number's rank and gap within its list, and shared fields."""
    queries, candidates = lists.query_features, lists.candidate_features
    asked, offered = (
        pd.DataFrame(side.rows()).map(lambda v: list(v) if isinstance(v, tuple) else v)
        for side in (queries[lists.list_of], candidates)
    )
    columns: dict[str, Any] = {"cosine": lists.cosines.numpy()}
    for name in offered.select_dtypes("number"):
        in_list = offered[name].groupby(lists.list_of)
        columns[f"{name} rank"] = in_list.rank(pct=True)
        columns[f"{name} gap"] = offered[name] - in_list.transform("mean")
        if name in asked:
            columns[f"{name} ratio"] = offered[name] / asked[name]
    for name in offered.columns.intersection(asked.select_dtypes(exclude="number").columns):
        columns[f"{name} same"] = (
            (offered[name] == asked[name]).where(asked[name].notna()).astype(float)
        )
    for prefix, side in (("query", asked), ("candidate", offered)):
        for name, values in side.items():
            if not any(isinstance(value, list) for value in values.dropna()[:1]):
                is_number = pd.api.types.is_numeric_dtype(values)
                columns[f"{prefix} {name}"] = values if is_number else values.astype("category")
    return pd.DataFrame(columns)


def _words(lists: EmbeddedLists) -> pd.DataFrame:
    queries, texts = lists.queries.texts, lists.items.texts
    query_of, columns = lists.query_of[lists.list_of], {}
    if not (any(queries) and any(texts)):
        return pd.DataFrame(columns)
    kinds = {
        "words": {"token_pattern": r"\w+"},
        "grams": {"analyzer": "char_wb", "ngram_range": (3, 4)},
    }
    for name, options in kinds.items():
        vectorizer = TfidfVectorizer(sublinear_tf=True, **options).fit([*texts, *queries])
        ours = vectorizer.transform(queries)[query_of]
        theirs = vectorizer.transform(texts)[lists.item_of]
        columns[name] = ours.multiply(theirs).sum(axis=1).A1
        columns[f"{name} of query"] = ours.multiply(ours).multiply(theirs > 0).sum(axis=1).A1
        columns[f"{name} of item"] = theirs.multiply(theirs).multiply(ours > 0).sum(axis=1).A1
    asked, offered = ([set(re.findall(r"\d+", text)) for text in side] for side in (queries, texts))
    pairs = [
        (asked[query], offered[item]) for query, item in zip(query_of, lists.item_of, strict=True)
    ]
    columns["shared numbers"] = [len(ours & theirs) for ours, theirs in pairs]
    columns["other numbers"] = [len(ours ^ theirs) for ours, theirs in pairs]
    table = pd.DataFrame(columns).assign(cos=lists.cosines.numpy())
    return table.join((table - table.groupby(lists.list_of).transform("max")).add_suffix(" gap"))


def _counts(lists: EmbeddedLists, is_test: NDArray[np.bool_]) -> pd.DataFrame:
    """Each item's showings, picks and picks by chance: earlier ones, or else other folds'."""
    chance = (np.bincount(lists.list_of, lists.labels) / lists.lengths)[lists.list_of]
    events = pd.DataFrame({"shown": 1.0, "picks": lists.labels, "chance": chance})
    if np.isnan(lists.timestamps).any():
        folds = np.where(is_test, -1, pd.factorize(lists.groups)[0] % FOLDS)[lists.list_of]
        events[folds == -1] = 0
        own = events.groupby([lists.ids, folds]).transform("sum")
        counts = events.groupby(lists.ids).transform("sum") - own
    else:
        times = lists.timestamps[lists.list_of]
        at_each_time = events.groupby([lists.ids, times]).sum()
        before = at_each_time.groupby(level=0).cumsum() - at_each_time
        counts = before.loc[list(zip(lists.ids, times, strict=True))].reset_index(drop=True)
    rate = (counts.picks + 5 * lists.labels.mean()) / (counts.shown + 5)
    return counts.assign(rate=rate, over_chance=(counts.picks + 2) / (counts.chance + 2))


def _history(lists: EmbeddedLists) -> pd.DataFrame:
    """The user's earlier picks of the item, with decay; its likeness to their picks; co-picks."""
    vectors, features = lists.items.matrix(), lists.candidate_features
    vectors -= vectors.mean(axis=0)
    values = [{name: tags_of(value) for name, value in each.items()} for each in features.rows()]
    picks: dict[str, list[tuple[float, int]]] = defaultdict(list)
    together: dict[str, Counter[str]] = defaultdict(Counter)
    rows: dict[int, dict[str, float]] = {}
    for row in lists.timestamps.argsort(kind="stable"):
        now, members = lists.timestamps[row], lists.starts[row] + np.arange(lists.lengths[row])
        earlier = [(time, member) for time, member in picks[lists.groups[row]] if time < now]
        days, liked = defaultdict(list), Counter()
        for time, member in earlier:
            days[lists.ids[member]].append((now - time) / 86_400)
            liked.update((name, tag) for name, tags in values[member].items() for tag in tags)
        cosines = (
            vectors[lists.item_of[members]] @ vectors[lists.item_of[[m for _, m in earlier]]].T
        )
        in_list = sum(len(days.get(id_, ())) for id_ in lists.ids[members])
        for member, likeness in zip(members, cosines, strict=True):
            ages = days.get(lists.ids[member], [])
            rows[member] = columns = {"history": len(earlier), "own picks": len(ages)}
            if not earlier:
                continue
            columns |= {"own share": len(ages) / (in_list + 1), "days": min(ages, default=np.nan)}
            columns |= {
                f"own {half}": sum(0.5 ** (age / half) for age in ages) for half in (14, 90)
            }
            columns |= {"mean likeness": likeness.mean(), "most likeness": likeness.max()}
            columns["co-picks"] = sum(together[id_][lists.ids[member]] for id_ in days) / len(days)
            for name, tags in values[member].items():
                columns[f"liked {name}"] = sum(liked[name, tag] for tag in tags) / len(earlier)
        for member in members[lists.labels[members] > 0]:
            picks[lists.groups[row]].append((now, member))
            for id_ in days if lists.ids[member] not in days else ():
                together[id_][lists.ids[member]] += 1
                together[lists.ids[member]][id_] += 1
    return pd.DataFrame([rows[member] for member in range(len(lists.ids))])
