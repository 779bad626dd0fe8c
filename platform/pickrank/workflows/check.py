"""Saying what is in some data, and what is wrong with it."""

from typing import Any

from pickrank.data.dataset import Corpus, Facts
from pickrank.data.embedding import choose_encoder
from pickrank.data.lists import Lists
from pickrank.data.problems import Problems
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.reader import Reader
from pickrank.data.tensors import ListTensors
from pickrank.errors import PickrankError
from pickrank.evaluation.audit import Audit
from pickrank.evaluation.ranking_metrics import ranking_metrics
from pickrank.signals.base_ranker import BaseRanker
from pickrank.system.progress import log
from pickrank.workflows.inputs import disk_embedder, opened

_IMAGE_SAMPLE = 20, 200


def check(data: Data, reading: Reading, encoder: str | None = None) -> dict[str, Any]:
    problems = Problems("skip" if reading.get("skip_bad") else "count")
    audit, facts = Audit(problems), Facts()
    for lists in Reader(reading, problems=problems).shards(opened(data)):
        audit.add(lists)
        facts = facts.including(lists)
    return audit.finish() | {
        "base": _base_quality(audit.sample.lists, facts, encoder) if audit.usable else None,
        "broken_records": problems.broken_count,
        "skipped_file": problems.skipped_file and str(problems.skipped_file),
        "problems": problems.as_rows(),
    }


def _base_quality(sample: Lists, facts: Facts, encoder: str | None) -> dict[str, Any] | None:
    base = BaseRanker.choose("auto", facts)
    if base.kind == "cosine":
        sample = sample.sample(*_IMAGE_SAMPLE) if facts.has_images else sample
        try:
            sample = disk_embedder().lists(sample, choose_encoder(Corpus([], facts), encoder))
        except PickrankError as error:
            log.warning(f"Cannot measure the base ranker: {error}")
            return None
    is_cosine = base.kind == "cosine"
    scores = ListTensors.of(sample, base).sims.numpy() if is_cosine else sample.base_scores
    metrics = ranking_metrics(scores, sample.labels, sample.list_of)
    return {"ranker": base.name, "lists": len(sample)} | {n: v.mean() for n, v in metrics.items()}
