"""`Calibration`: all that is fitted on out-of-fold scores, in `training/calibrate.py`."""

from pydantic import BaseModel, ConfigDict, Field

from pickrank.calibration.logistic import Logistic
from pickrank.calibration.no_pick import NoPickModel
from pickrank.calibration.probabilities import Probabilities
from pickrank.calibration.promise import Promise
from pickrank.calibration.scope import Scope
from pickrank.calibration.shortlists import Shortlists
from pickrank.sampling.draws import Spread


class Chances(BaseModel):
    """The probabilities and the shortlists of one kind of request."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    probabilities: Probabilities = Probabilities()
    shortlists: Shortlists = Shortlists()


class Calibration(Chances):
    """What turns a model's scores into true chances, shortlists and decisions."""

    # For retrieval with neither a history nor a query, which misses far more of the picks.
    newcomers: Chances | None = None
    spread: Spread = Spread()
    # The log-odds that a candidate is wanted. Scores only compare the candidates of one list, so
    # this reads the score and the inputs that the candidate would have in any list.
    relevance: Logistic | None = None
    # It takes lists with no pick.
    no_pick: NoPickModel | None = None
    # One for each kind of request; see `scope.py`. The first release made none.
    promises: tuple[Promise, ...] = ()
    scope: Scope | None = None
    # Whether the heads have learned since this was fitted. Such a model is never stored.
    is_stale: bool = Field(False, exclude=True)
