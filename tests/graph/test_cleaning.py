import logging

import pytest

from hybridsim_spark import InputError
from hybridsim_spark.graph import clean_edges, number_vertices
from hybridsim_spark.settings import Settings
from hybridsim_spark.spark.stages import Stages

BIG = 2**53


def cleaned(spark, ids, edges, **settings):
    """Take SQL for the rows of both tables. Return the edges, and each neighbour's share by ids."""
    stages = Stages(spark)
    vertices = number_vertices(spark.sql(f"select explode(array({ids})) as id"), "id", [], stages)
    table = spark.sql(f"values {edges}")
    table = table.toDF(*["src", "dst", "w"][: len(table.columns)])
    found = clean_edges(table, vertices, Settings(**settings), stages)
    names = dict(vertices.frame.select("number", "id").collect())
    return found, {(names[a], names[b]): share for a, b, share in found.shares(vertices).collect() if a != b}


def test_repeats_loops_and_unknown_ends(spark, caplog):
    with caplog.at_level(logging.WARNING):
        edges, shares = cleaned(spark, "1, 2, 3, 4", "(1,2), (1,2), (2,1), (3,2), (3,3), (1,9), (null,1)")

    assert (edges.count, edges.self_loops, edges.dangling, edges.isolated) == (2, 1, 2, 1)
    assert shares == {(1, 2): 1, (2, 1): 0.5, (2, 3): 0.5, (3, 2): 1}
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("ids", "edges", "linked"),
    [
        ("'007', '7', '8'", "('007', '8')", ("007", "8")),
        ("'007', '7', '8'", "(7, 8)", ("7", "8")),
        (f"{BIG}, {BIG + 1}, -5", f"({BIG + 1}, -5)", (BIG + 1, -5)),
        (f"{BIG}, {BIG + 1}, -5", f"('{BIG + 1}', '-5.0')", (BIG + 1, -5)),
        ("1, 2, 3", "(1.0D, 3.0D)", (1, 3)),
    ],
)
def test_ids_match_across_types(spark, ids, edges, linked):
    assert cleaned(spark, ids, edges)[1].keys() == {linked, linked[::-1]}


@pytest.mark.parametrize(
    ("direction", "shares"),
    [
        ("both", {(1, 2): 0.75, (1, 3): 0.25, (2, 1): 1, (3, 1): 1}),
        ("out", {(1, 2): 1, (2, 1): 1, (3, 1): 1}),
        ("in", {(1, 2): 2 / 3, (1, 3): 1 / 3, (2, 1): 1}),
    ],
)
def test_weights_add_up_and_the_larger_direction_counts(spark, direction, shares):
    found = cleaned(spark, "1, 2, 3", "(1,2,1), (1,2,2), (2,1,2), (3,1,1)", edge_weight="w", direction=direction)

    assert found[1] == pytest.approx(shares)


@pytest.mark.parametrize(
    ("ids", "edges", "settings", "message"),
    [
        ("1, 2, 2", "(1, 2)", {}, 'The id "2" is in 2 rows'),
        ("1, null", "(1, 2)", {}, 'id column "id" is null'),
        ("'a', 'b'", "('A', 'B')", {}, r"\('A', 'B'\).* Vertex ids: 'a', 'b'.*--allow-dangling"),
        (f"1, {BIG + 1}", f"(1D, {BIG}D)", {}, "too large to have kept its last digits"),
        ("1, 2", "(1, 2, -1)", {"edge_weight": "w"}, 'column "w" .* between "1" and "2"'),
        ("1, 2", "(1, 2, double('NaN'))", {"edge_weight": "w"}, 'column "w"'),
    ],
)
def test_refusals(spark, ids, edges, settings, message):
    with pytest.raises(InputError, match=message):
        cleaned(spark, ids, edges, **settings)


def test_allow_dangling_goes_on(spark):
    assert cleaned(spark, "'a', 'b'", "('A', 'B')", allow_dangling=True)[0].dangling == 1
