"""The filters in 8 bits and in float32 drop no pair that matters, on any input and with any instruction set."""

import sys

import numpy as np
import pytest
from llvmlite import binding
from scipy.spatial.distance import cdist

from hybridsim_spark.kernels import differences, gaps
from hybridsim_spark.kernels.byte_tile import INSTRUCTIONS
from hybridsim_spark.kernels.lanes import WIDTH
from hybridsim_spark.kernels.tiling import Strip, Tiling
from tests.command import process
from tests.oracle import unit

SIZE, COLUMNS = 1100, 37


def hard_inputs():
    random = np.random.default_rng(0)
    noise = random.standard_normal((SIZE, COLUMNS))
    return {
        "plain": noise,
        "near-duplicates": noise[random.integers(40, size=SIZE)] + 1e-4 * noise,
        "one huge coordinate": noise + 300 * np.eye(COLUMNS)[random.integers(COLUMNS, size=SIZE)],
        "far from the origin": noise + 30,
        "zeros": noise * (random.random((SIZE, 1)) < 0.7) * (noise > 0),
        "opposite signs": np.sign(noise) * random.choice([-1, 1], (SIZE, 1)),
        "all rounded one way": np.column_stack([np.full(SIZE, 90), np.rint(abs(noise)) + 0.49]) * np.sign(noise[:, :1]),
    }


def filtered(rows, share):
    """Return the values that the filter gives, or NaN; the true ones; and each pair's lesser cutoff."""
    large = unit(rows).astype(np.float32)
    small = share * (large - np.roll(large, 1, axis=0))[:, : None if share else 0]
    true = np.matmul(large, large.T, dtype=float) - np.matmul(small, small.T, dtype=float)
    cutoffs = np.append(np.sort(true)[:, -10] + 1e-9, np.full(WIDTH, np.inf)).astype(np.float32)
    side, found = differences.Side.of(large, small, cutoffs), np.full(true.shape, np.nan)
    for part in differences.reaching(side, side, Tiling(SIZE, SIZE, 8 * WIDTH)):
        if isinstance(part, Strip):
            found[part.targets, part.queries] = part.values[:, : part.queries.stop - part.queries.start]
        else:
            found[part["target"], part["query"]] = part["value"]
    return found, true, np.minimum.outer(cutoffs[:SIZE], cutoffs[:SIZE])


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("name", hard_inputs())
def test_a_pair_has_its_true_value_or_is_below_both_cutoffs(name, share):
    found, true, cutoffs = filtered(hard_inputs()[name], share)

    assert np.where(np.isnan(found), true < cutoffs, abs(found - true) < 1e-5).all()
    assert name not in ("plain", "far from the origin") or np.isnan(found).mean() > 0.9


def test_where_most_pairs_pass_they_come_as_whole_strips():
    found, true, _ = filtered(np.ones((SIZE, COLUMNS)), 0)

    np.testing.assert_allclose(found, true, atol=1e-5)


CHECK = """
import numpy as np
from numba.core.registry import cpu_target
from hybridsim_spark.kernels.byte_tile import instruction_set
from tests.kernels.test_differences import filtered, hard_inputs
print(instruction_set(cpu_target.target_context))
for rows in hard_inputs().values():
    found, true, cutoffs = filtered(rows, 0.1)
    print(np.where(np.isnan(found), true < cutoffs, abs(found - true) < 1e-5).all())
print(np.isnan(filtered(hard_inputs()["plain"], 0.1)[0]).mean() > 0.9)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_instruction_set(name):
    if name != "plain" and not binding.get_host_cpu_features().get(name):
        pytest.skip(f"The processor has no {name}.")
    forced = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "" if name == "plain" else f"+{name}"}

    assert process(sys.executable, "-c", CHECK, **forced).split() == [name] + ["True"] * (len(hard_inputs()) + 1)


@pytest.mark.parametrize(("p", "metric"), [(1.0, "cityblock"), (2.0, "euclidean"), (np.inf, "chebyshev")])
@pytest.mark.parametrize("scale", [1e-140, 1e-12, 1, 1e140])
def test_a_bound_on_a_distance_is_never_above_it(p, metric, scale):
    for rows in hard_inputs().values():
        queries, targets = scale * rows[:50], scale * rows[:301]
        true = cdist(targets, queries, metric)

        (strip,) = gaps.strips(queries, targets, Tiling(50, 301), p)

        assert ((strip[:, :50] >= 0) & (strip[:, :50] <= true)).all()
        assert not 1e-20 < scale < 1e20 or (true - strip[:, :50]).max() < 1e-4 * true.max()
