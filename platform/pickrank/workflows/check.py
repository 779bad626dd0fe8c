"""Saying how some data was understood, what is in it, and what is wrong with it."""

import numpy as np

from pickrank.data.dataset import Dataset, DatasetInfo
from pickrank.data.embedding import embed_lists
from pickrank.data.encoder_choice import choose_encoder, language_misfits
from pickrank.data.lists import Lists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import PickrankError
from pickrank.evaluation.audit import Audit
from pickrank.evaluation.examples import example_of
from pickrank.evaluation.feature_audit import FeatureAudit
from pickrank.evaluation.leaks import leaky_features
from pickrank.evaluation.long_texts import LongTexts
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.ingest.options import Data, Reading
from pickrank.ingest.problems import EXAMPLES, Problems
from pickrank.ingest.reader import Reader
from pickrank.schema.results import BaseQuality, CheckResult
from pickrank.signals.base_ranker import BaseRanker, has_cosines, reversed_lists
from pickrank.system.progress import log
from pickrank.workflows.inputs import disk_embedder, opened

_EXAMPLES = 2
_FEWEST_LISTS = 20
_IMAGE_SAMPLE = SampleSize(20, 200)
# The default encoder takes about half a minute for this much text on one core.
_CHARACTERS_TO_ENCODE = 300_000


class Check:
    """A check takes two steps, so that the problems are known before any encoder is loaded."""

    def __init__(self, data: Data, reading: Reading) -> None:
        """Reads all the data, and counts its problems in place of stopping at the first."""
        self.problems = problems = Problems("skip" if reading.get("skip_bad") else "count")
        reader, audit = Reader(reading, problems=problems), Audit(problems)
        self._long_texts = queries, items = LongTexts("query"), LongTexts("candidate")
        info, first_lists, features = DatasetInfo(), None, FeatureAudit()
        for lists in reader.shards(opened(data)):
            audit.add(lists)
            features.add(lists)
            queries.add(lists.queries)
            items.add(lists.items)
            first_lists = first_lists or lists[np.arange(min(len(lists), _EXAMPLES))]
            # In short form, a list of the whole catalogue does not hold its real candidates.
            info = info.including(lists.where(~lists.is_whole_catalogue))
        if reader.catalogue:
            items.add(reader.catalogue.contents)

        self._sample = next(reader.written_out(audit.sample.lists)) if audit.usable else None
        if self._sample:
            info = info.including(self._sample.where(self._sample.is_whole_catalogue))
            backwards = self._sample.places[reversed_lists(self._sample)]
            problems.note_many("reversed_base", len(backwards), backwards)
            leaky = leaky_features(self._sample)
            problems.note_many("leaky_feature", len(leaky), _at_most(list(leaky.values())))
        sample = self._sample
        self._dataset = Dataset([lambda: sample] if sample else [], info, reader.catalogue)
        shown = next(reader.written_out(first_lists)) if first_lists else None
        catalogue_items = len(reader.catalogue or ())
        self.result: CheckResult = {
            "layout": problems.fields.as_rows(),
            "examples": [example_of(shown, row) for row in range(len(shown))] if shown else [],
            "catalogue_items": catalogue_items,
            "features": features.as_rows(),
            **audit.finish(catalogue_items),
            "base": None,
            "broken_records": problems.broken_count,
            "skipped_file": str(problems.skipped_file) if problems.skipped_file else None,
            "problems": problems.as_rows(),
        }

    def with_encoder(self, encoder: str | None) -> CheckResult:
        """Returns the result with what needs the encoder: its fit, and the base's quality."""
        embedder, base, info = disk_embedder(), None, self._dataset.info
        try:
            pin = choose_encoder(self._dataset, encoder)
            misfits = language_misfits(self._dataset, pin)
            self.problems.note_many("unread_language", len(misfits), misfits)
            if pin and any(self._long_texts):
                log.info(f"Loading {pin.name} to count the texts that it cuts")
                for texts in self._long_texts:
                    self.problems.note_many("cut_text", *texts.cut_by(pin, embedder))
            if self._sample and (has_cosines(self._sample) or not info.without_base_score):
                base = self._base_quality(self._sample, pin, embedder)
        except PickrankError as error:
            log.warning(f"Cannot measure the base ranker: {error}")
        return {**self.result, "base": base, "problems": self.problems.as_rows()}

    def _base_quality(
        self, sample: Lists, pin: EncoderPin | None, embedder: Embedder
    ) -> BaseQuality:
        info = self._dataset.info
        base, scores = BaseRanker.choose("auto", info), sample.base_scores
        if base.kind == "cosine":
            sample = sample_of(sample, _IMAGE_SAMPLE) if info.has_images else _affordable(sample)
            if pin:
                log.info(f"Measuring the cosine of {pin.name} on {len(sample):,} lists")
            scores = embed_lists(sample, pin, embedder, self._dataset.dim).cosines.numpy()
        metrics = ranking_metrics(scores, sample.labels, sample.list_of)
        return {
            "ranker": base.source,
            "lists": len(sample),
            "ndcg@10": metrics[NDCG].mean(),
            "mrr": metrics["mrr"].mean(),
            "top1": metrics["top1"].mean(),
        }


def _at_most(phrases: list[str]) -> list[str]:
    """Joins the last ones, so that the few examples of a problem name them all."""
    rest = "; ".join(phrases[EXAMPLES - 1 :])
    return phrases[: EXAMPLES - 1] + ([rest] if rest else [])


def _affordable(sample: Lists) -> Lists:
    """Halves the sample until its texts are quick to encode."""

    def characters(lists: Lists) -> int:
        sides = lists.queries, lists.items
        return sum(side[np.flatnonzero(~side.has_embedding)].inline_bytes for side in sides)

    while len(sample) > _FEWEST_LISTS and characters(sample) > _CHARACTERS_TO_ENCODE:
        sample = sample[np.arange(0, len(sample), 2)]
    return sample
