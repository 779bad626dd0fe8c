"""Choosing the unlabelled texts that are most worth a label."""

import csv
from collections.abc import Sequence

import numpy as np

from pickrank.calibration.logistic import Floats
from pickrank.data.columns import objects
from pickrank.data.hashing import stable_hashes
from pickrank.data.keys import is_among
from pickrank.errors import InputError
from pickrank.ingest.formats.review_file import COLUMNS, PICKED_AT_RANDOM, SELECTED, as_cell
from pickrank.ingest.options import Data, Reading
from pickrank.ingest.reader import Reader
from pickrank.model.model import Model
from pickrank.ranker import Ranker
from pickrank.schema.results import ReviewResult
from pickrank.system.progress import with_bar
from pickrank.system.storage import Location, writing_text
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import model_for_files, opened

# Only random rows may calibrate and test, so a review brings some of those too.
RANDOM_SHARE = 0.15
_SUGGESTIONS, _TEXTS_AT_A_TIME = 3, 2_000


def review(model: str, data: Data, reading: Reading, count: int, out: Location) -> ReviewResult:
    """Writes a CSV file of texts, which trains once its column `category` is filled in."""
    if out.exists():
        raise InputError(f"{out}: exists, and may hold labels; name a new file")
    loaded = model_for_files(model)
    if not (loaded.catalogue and loaded.manifest.encoder):
        raise InputError(f"{loaded} does not sort texts into categories, so it has none to review")
    with limited_threads():
        texts = _unlabelled(loaded, data, reading)
        margins, suggestions = margins_of(loaded, texts)
    selected, at_random = choose(margins, count, np.random.default_rng(len(texts)))
    kinds = dict.fromkeys(selected, SELECTED) | dict.fromkeys(at_random, PICKED_AT_RANDOM)
    # Mixed, so that a reviewer who stops early has labelled both kinds.
    order = np.random.default_rng(0).permutation(sorted(kinds)).tolist()
    with writing_text(out) as file:
        file.write("\ufeff")  # Or Excel would not take it for UTF-8.
        rows = ((texts[row], "", suggestions[row], kinds[row]) for row in order)
        csv.writer(file, lineterminator="\n").writerows(
            [COLUMNS, *(map(as_cell, row) for row in rows)]
        )
    return ReviewResult(out=str(out), rows=len(kinds), random=len(at_random), unlabelled=len(texts))


def margins_of(model: Model, texts: Sequence[str]) -> tuple[Floats, list[str]]:
    """Returns how far each text's best category leads the second, and its best few."""
    margins, suggestions = [], []
    for start in with_bar(range(0, len(texts), _TEXTS_AT_A_TIME), "Ranking"):
        some = texts[start : start + _TEXTS_AT_A_TIME]
        for reply in Ranker(model).rank_many(some, top_n=_SUGGESTIONS, samples=0):
            margins.append(reply.results[0].score - reply.results[:2][-1].score)
            suggestions.append(", ".join(result.id for result in reply.results))
    return np.array(margins), suggestions


def choose(margins: Floats, count: int, random: np.random.Generator) -> tuple[list[int], list[int]]:
    """Returns the rows with the smallest margins, and some that are drawn from all."""
    count = min(count, len(margins))
    at_random = random.permutation(len(margins))[: round(RANDOM_SHARE * count)]
    closest = margins.argsort(kind="stable")
    return closest[~np.isin(closest, at_random)][
        : count - len(at_random)
    ].tolist(), at_random.tolist()


def _unlabelled(model: Model, data: Data, reading: Reading) -> list[str]:
    """Returns the distinct texts that have no category here, and that the model never had."""
    reader = Reader(reading, model.dim, model.catalogue, purpose="rank", known=model.manifest.known)
    texts: dict[str, bool] = {}
    for lists in reader.shards(opened(data)):
        has_pick = np.logical_or.reduceat(lists.labels > 0, lists.starts)
        for text, is_labelled in zip(lists.queries.texts[lists.query_of], has_pick, strict=True):
            if text:
                texts[text] = texts.get(text, False) or is_labelled
    reader.problems.warn()
    waiting = objects(text for text, is_labelled in texts.items() if not is_labelled)
    is_new = ~is_among(stable_hashes(text.encode() for text in waiting), model.ledger.queries)
    if not is_new.any():
        raise InputError("every text has a category, or was trained on; give some that have none")
    return list(waiting[is_new])
