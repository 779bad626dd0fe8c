"""The interval of a share, which the promise is vetoed by and evaluations print."""

import math
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(rate: float, count: float) -> list[float]:
    """Returns Wilson's 95% interval for a share of `count` trials."""
    pull = Z_95**2 / count
    reach = math.sqrt(rate * (1 - rate) * pull + pull**2 / 4)
    return [float((rate + pull / 2 + sign * reach) / (1 + pull)) for sign in (-1, 1)]
