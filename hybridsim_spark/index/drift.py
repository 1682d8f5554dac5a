"""How far kept statistics are from those that a fit to today's content would give."""

import numpy as np

from hybridsim_spark.measures.features import TokenMeasure, Weighting
from hybridsim_spark.measures.fitting import Fitted
from hybridsim_spark.runtime.runner import Runner

MOST_DRIFT = 0.05  # of the tokens' weights
MOST_TURNOVER = 0.2  # of the vertices, for statistics that only a new fit could be compared with


def drift_of(field: Fitted, turnover: float, runner: Runner) -> str | None:
    """Say how a field's statistics have drifted, or return None if they may be kept."""
    measure, tables = field.measure, field.statistics.tables
    if tables.keys() - {"vocabulary"} or measure.reads_neighbors:
        if turnover > MOST_TURNOVER:
            return f"{turnover:.0%} of the vertices have changed since they were fitted"
    elif isinstance(measure, TokenMeasure) and measure.reweighs:
        drift = runner.call("measure the drift", _weight_drift, Weighting(measure, field.statistics), len(field.rows))
        if drift > MOST_DRIFT:
            return f"today's weights of the tokens are {drift:.0%} from the kept ones"
    return None


def _weight_drift(kept: Weighting, vertices: int) -> float:
    """The relative error of the kept weights, as a root mean square over every token of every vertex."""
    both = np.array([kept.factors, kept.measure.factors(vertices, kept.tally)])
    if kept.measure.standardize:  # each column has a unit of its own
        both /= np.maximum(both.max(axis=0), np.finfo(float).tiny)
    holders = kept.tally["holders"].to_numpy()
    error, size = holders @ (both[0] - both[1]) ** 2, holders @ both.max(axis=0) ** 2
    return float(np.sqrt(error / size)) if size else 0.0
