"""Which features a run leaves out, and how it spells the values of the others."""

from typing import NamedTuple

from pickrank.data.catalogue import Catalogue
from pickrank.data.feature_cleaning import FeatureCleaning, joined_spellings, usual_spellings
from pickrank.data.outline import Outline
from pickrank.data.reservoir import SampleSize
from pickrank.evaluation.leaks import leaky_features
from pickrank.model.model import Model
from pickrank.recipe import Recipe
from pickrank.system.progress import log

_SAMPLE = SampleSize(4_096, 50_000)


class FeatureChoice(NamedTuple):
    """What a manifest stores to clean its features."""

    left_out: tuple[str, ...]
    spellings: dict[str, list[str]]

    def suits(self, parent: Model) -> bool:
        """Whether the parent's weights rest on nothing left out, and lack nothing newly trusted."""
        left_out, manifest = set(self.left_out), parent.manifest
        return left_out >= set(manifest.left_out_features) and not left_out & manifest.feature_names


def choose_features(
    picks: Outline, catalogue: Catalogue | None, recipe: Recipe, parent: Model | None
) -> FeatureChoice:
    """Leaves out what gives the pick away, here or in a parent's data, unless it is trusted."""
    sample = picks.sample(_SAMPLE)
    spellings = usual_spellings(sample, catalogue)
    leaks = {}
    if parent:
        spellings = joined_spellings(parent.spellings, spellings)
        leaks = {name: f"{name!r}, as in {parent}" for name in parent.manifest.left_out_features}
    leaks |= (
        leaky_features(FeatureCleaning((), spellings).lists(sample.where(~sample.is_retrieved)))
        if not sample.is_retrieved.all()
        else {}
    )
    left_out = tuple(sorted(leaks.keys() - set(recipe.trusted_features)))
    for name in left_out:
        spellings.pop(name, None)
        log.warning(
            f"A feature is left out, since it gives the pick away: {leaks[name]}. If it is known "
            "before the pick, add it to the recipe's trusted_features"
        )
    return FeatureChoice(left_out, spellings)
