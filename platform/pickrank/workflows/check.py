"""Saying what is in some data, and what is wrong with it."""

from pickrank.data.dataset import Dataset, DatasetInfo
from pickrank.data.embedding import choose_encoder, embed_lists
from pickrank.data.lists import Lists
from pickrank.data.problems import Problems
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.reader import Reader
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.errors import PickrankError
from pickrank.evaluation.audit import Audit
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.schema.results import BaseQuality, CheckResult
from pickrank.signals.base_ranker import BaseRanker
from pickrank.system.progress import log
from pickrank.workflows.inputs import disk_embedder, opened

_IMAGE_SAMPLE = SampleSize(20, 200)


def check(data: Data, reading: Reading, encoder: str | None = None) -> CheckResult:
    """Reads all the data, and counts its problems in place of stopping at the first."""
    problems = Problems("skip" if reading.get("skip_bad") else "count")
    audit, info = Audit(problems), DatasetInfo()
    for lists in Reader(reading, problems=problems).shards(opened(data)):
        audit.add(lists)
        info = info.including(lists)
    return {
        **audit.finish(),
        "base": _base_quality(audit.sample.lists, info, encoder) if audit.usable else None,
        "broken_records": problems.broken_count,
        "skipped_file": str(problems.skipped_file) if problems.skipped_file else None,
        "problems": problems.as_rows(),
    }


def _base_quality(sample: Lists, info: DatasetInfo, encoder: str | None) -> BaseQuality | None:
    base = BaseRanker.choose("auto", info)
    scores = sample.base_scores
    if base.kind == "cosine":
        sample = sample_of(sample, _IMAGE_SAMPLE) if info.has_images else sample
        try:
            pin = choose_encoder(Dataset([], info), encoder)
            scores = embed_lists(sample, pin, disk_embedder()).cosines.numpy()
        except PickrankError as error:
            log.warning(f"Cannot measure the base ranker: {error}")
            return None
    metrics = ranking_metrics(scores, sample.labels, sample.list_of)
    return {
        "ranker": base.source,
        "lists": len(sample),
        "ndcg@10": metrics[NDCG].mean(),
        "mrr": metrics["mrr"].mean(),
        "top1": metrics["top1"].mean(),
    }
