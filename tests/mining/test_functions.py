import pytest

from hybridsim_spark import explain
from tests.graphs import worked_example


def test_explain_takes_the_worked_example_apart():
    found = explain(*worked_example().frames(), content="x", pair=("a", "b"))

    assert (found.content, found.neighbor, found.contextual, found.combined) == pytest.approx(
        (1 / 3, 0.5, 0.75, 13 / 24)
    )
    assert found.forward.closest == [("a", 1, 0.5), ("c", 0, 0.5)]
    assert found.shared_terms == {"2": 1}
