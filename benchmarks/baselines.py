"""The rankers that an expert would build instead of pickrank.

Each is tuned a little on the validation lists, and trains on all the other lists of the training
file. pickrank gets as many for its counts and its memory, and fewer for its weights.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import partial
from itertools import compress
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.encoders.pins import DEFAULT_ENCODER
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics

Scores = NDArray[np.floating]
# From lists to (C,) scores.
Trained = Callable[[Lists], Scores]

TREES = [
    {"num_leaves": 7, "min_data_in_leaf": 100, "learning_rate": 0.05},
    {"num_leaves": 31, "min_data_in_leaf": 20, "learning_rate": 0.1},
]
FOLDS = 5


def best_of(rankers: Iterable[Trained], validation: Lists) -> Trained:
    def ndcg(ranker: Trained) -> float:
        metrics = ranking_metrics(ranker(validation), validation.labels, validation.list_of)
        return float(metrics[NDCG].mean())

    return max(rankers, key=ndcg)


def picks_recur(train: Lists, validation: Lists) -> bool:
    """Whether most picks are of items that were picked before, so that items can be classes."""
    return bool(np.isin(_items(validation)[validation.labels > 0], _picks(train)[1]).mean() > 0.5)


def lambdamart(train: Lists, validation: Lists) -> Trained:
    """Boosts from the cosine, on both vectors, their product, the cosine and the item's counts."""
    scale = _cosine_scale(train)

    def table(lists: Lists, counts: Scores, **options: Any) -> lightgbm.Dataset:
        options |= {"group": lists.lengths, "init_score": scale * _cosines(lists)}
        options |= {"params": {"max_bin": 31, "feature_pre_filter": False, "verbose": -1}}
        return lightgbm.Dataset(_columns(lists, counts), lists.labels, **options)

    learn_from = table(train, _out_of_fold_counts(train))
    stop_on = table(validation, _counts(validation, train), reference=learn_from)

    def boosted(trees: dict[str, float]) -> Trained:
        settings = {"objective": "lambdarank", "eval_at": 10, "feature_fraction": 0.2, **trees}
        stopping = lightgbm.early_stopping(30, verbose=False)
        booster = lightgbm.train(settings, learn_from, 500, [stop_on], callbacks=[stopping])
        return lambda lists: (
            scale * _cosines(lists) + booster.predict(_columns(lists, _counts(lists, train)))
        )

    # With no tree at all, it is the cosine.
    return best_of([_cosines, *map(boosted, TREES)], validation)


def logistic_regression(train: Lists, validation: Lists) -> Trained:
    """From the query's vector to the picked item, as a class."""
    models = (LogisticRegression(C=c, max_iter=500) for c in (1, 10, 100))
    fit = partial(_classifier, train, lambda lists: lists.queries.matrix()[lists.query_of])
    return best_of(map(fit, models), validation)


def naive_bayes(train: Lists, validation: Lists) -> Trained:
    """From the TF-IDF of the query's words and word pairs to the picked item. It has no encoder."""
    models = (
        make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), MultinomialNB(alpha=alpha))
        for alpha in (0.003, 0.01, 0.03, 0.1)
    )
    fit = partial(_classifier, train, lambda lists: lists.queries.texts[lists.query_of])
    return best_of(map(fit, models), validation)


def _classifier(train: Lists, inputs: Callable[[Lists], NDArray[Any]], model: Any) -> Trained:
    rows, items = _picks(train)
    classes, class_of = np.unique(items, return_inverse=True)
    model.fit(inputs(train)[rows], class_of)

    def scores(lists: Lists) -> Scores:
        columns = classes.searchsorted(_items(lists)).clip(max=len(classes) - 1)
        logs = model.predict_log_proba(inputs(lists))[lists.list_of, columns]
        return np.where(classes[columns] == _items(lists), logs, logs.min() - 1)

    return scores


def _items(lists: Lists) -> NDArray[np.uint64]:
    """(C,) a hash of each candidate's content."""
    return lists.items.keys()[lists.item_of]


def _picks(lists: Lists) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
    """The list and the item of each pick."""
    return lists.list_of[lists.labels > 0], _items(lists)[lists.labels > 0]


def _products(lists: Lists) -> list[NDArray[np.float32]]:
    """(C, d) each: the query's vector, the candidate's, and their product."""
    queries = lists.queries.matrix()[lists.query_of[lists.list_of]]
    items = lists.items.matrix()[lists.item_of]
    return [queries, items, queries * items]


def _cosines(lists: Lists) -> Scores:
    return _products(lists)[2].sum(axis=1)


def _columns(lists: Lists, counts: Scores) -> NDArray[np.float32]:
    return np.column_stack([*_products(lists), _cosines(lists), counts.astype(np.float32)])


def _cosine_scale(train: Lists) -> float:
    """The factor under which a softmax of the cosines makes the picks likeliest."""
    cosines = _cosines(train).astype(np.float64)

    def loss(scale: float) -> float:
        totals = np.logaddexp.reduceat(scale * cosines, train.starts)
        return float(train.labels @ (totals[train.list_of] - scale * cosines))

    return float(minimize_scalar(loss, bounds=(0.1, 100)).x)


def _counts(lists: Lists, past: Lists) -> Scores:
    """(C, 4): each item's past showings and picks, its pick rate, and its picks over chance."""
    items, item_of = np.unique(np.append(_items(lists), _items(past)), return_inverse=True)
    wanted, seen = np.split(item_of, [len(lists.labels)])
    shown, picked, by_chance = (
        np.bincount(seen, weights, len(items))[wanted]
        for weights in (None, past.labels, 1 / past.lengths[past.list_of])
    )
    rate = (picked + 5 * past.labels.mean()) / (shown + 5)
    return np.column_stack([shown, picked, rate, (picked + 1) / (by_chance + 1)])


def _out_of_fold_counts(train: Lists) -> Scores:
    """Counts that held a list's own pick would give that pick away."""
    folds, counts = ListKeys.of([train]).groups_or_queries % FOLDS, np.empty((len(train.labels), 4))
    for fold in np.unique(folds):
        inside = folds == fold
        counts[inside[train.list_of]] = _counts(train.where(inside), train.where(~inside))
    return counts


def fine_tuned(train: Lists, validation: Lists) -> Trained:
    """sentence-transformers' own trainer on pairs of a query and its pick, as its guide shows."""
    import sentence_transformers as st
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = st.SentenceTransformer(DEFAULT_ENCODER)
    queries, picks = zip(*compress(train.text_pairs(), train.picked), strict=True)
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        arguments = st.SentenceTransformerTrainingArguments(
            folder,
            num_train_epochs=3,
            per_device_train_batch_size=32,
            learning_rate=1e-4,
            warmup_steps=0.1,
            batch_sampler="no_duplicates",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        pairs = Dataset.from_dict({"anchor": queries, "positive": picks})
        loss = MultipleNegativesRankingLoss(model)
        st.SentenceTransformerTrainer(model, arguments, pairs, loss=loss).train()

    def scores(lists: Lists) -> Scores:
        sides = lists.queries.texts.tolist(), lists.items.texts.tolist()
        queries, items = (model.encode(each, normalize_embeddings=True) for each in sides)
        return np.vecdot(queries[lists.query_of[lists.list_of]], items[lists.item_of])

    return scores
