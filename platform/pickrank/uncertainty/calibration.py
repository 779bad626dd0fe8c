"""The numbers that turn scores into true probabilities. `training/calibrate.py` fits them."""

from pydantic import BaseModel, ConfigDict, Field

from pickrank.uncertainty.confidence_correction import ConfidenceModel
from pickrank.uncertainty.no_pick import NoPickModel
from pickrank.uncertainty.promise import Promise
from pickrank.uncertainty.relevance import RelevanceModel
from pickrank.uncertainty.sampling import SamplerName
from pickrank.uncertainty.shortlists import HardLists


class Calibration(BaseModel):
    """What was fitted on held-out lists, apart from the `Shortlister`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float = Field(1.0, gt=0)
    # The factor on the adapters' spreads.
    noise_scale: float = Field(0.25, gt=0)
    sampler: SamplerName = "fast"
    # The mean total variation between the two samplers' probabilities, where it was measured.
    sampler_distance: float | None = None
    confidence: ConfidenceModel | None = None
    # For the plain softmax, with no sampling, that `evaluate` puts beside the model.
    softmax_temperature: float = Field(1.0, gt=0)
    # Bundles of format 1 have none of these four. `no_pick` also needs lists with no pick.
    relevance: RelevanceModel | None = None
    no_pick: NoPickModel | None = None
    promise: Promise | None = None
    hard_lists: HardLists | None = None
    # A candidate with a lower cosine is less like its query than any in training was.
    least_cosine: float = -1.0
    # Whether the head has learned since this was fitted. Such a model is never stored.
    is_stale: bool = Field(False, exclude=True)
