import logging

import numpy as np
import pytest

from hybridsim_spark import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.cleaning import clean_edges, edge_rows
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.runtime.spark.stages import Stages
from hybridsim_spark.runtime.spark.tasks import Tasks
from hybridsim_spark.runtime.storage import files_in

BIG = 2**53


def cleaned(spark, ids, edges, **settings):
    """Take SQL for the rows of both tables. Return the edges, and each neighbour's share by ids."""
    tasks, checked = Tasks(Stages(spark)), Settings(**settings)
    numbering = number_vertices(spark.sql(f"select explode(array({ids})) as id"), "id", [], tasks)
    table = spark.sql(f"values {edges}")
    table = table.toDF(*["src", "dst", "w"][: len(table.columns)])
    found = clean_edges(edge_rows(table, checked, None), numbering, checked)
    with files_in(tasks.folder):
        numbers = np.arange(numbering.vertices.size, dtype=np.int32)
        names, shares = numbering.vertices.ids(numbers).to_pylist(), found.shares(numbers).todok()
    return found, {(names[a], names[b]): share for (a, b), share in shares.items() if a != b}


def test_repeats_loops_and_unknown_ends(spark, caplog):
    with caplog.at_level(logging.WARNING):
        edges, shares = cleaned(spark, "1, 2, 3, 4", "(1,2), (1,2), (2,1), (3,2), (3,3), (1,9), (null,1), (9,2)")

    assert (edges.count, edges.self_loops, edges.dangling, edges.isolated) == (2, 1, 3, 1)
    assert shares == {(1, 2): 1, (2, 1): 0.5, (2, 3): 0.5, (3, 2): 1}
    assert [record.message.partition("commonest: ")[2] for record in caplog.records] == ['"9" (2), "null" (1).']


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
        ("'a', 'b'", "('A', 'B')", {}, r"commonest: .A. \(1\).* Vertex ids: 'a', 'b'.*--allow-dangling"),
        (f"1, {BIG + 1}", f"(1D, {BIG}D)", {}, "too large to have kept its last digits"),
        ("1, 2", "(1, 2, -1)", {"edge_weight": "w"}, 'column "w" .* between "1" and "2"'),
        ("1, 2", "(1, 2, double('NaN'))", {"edge_weight": "w"}, 'column "w"'),
        ("1, 2", "(1, 2, 'heavy')", {"edge_weight": "w"}, 'column "w" holds the text "heavy"'),
        ("1, 2", "(1, 2, 3)", {"edge_where": "kind = 1"}, "edge_where is no condition.*kind"),
        ("1, 2", "(1, 2, 3)", {"edge_where": "w >"}, "edge_where is no condition"),
        ("1, 2", "(1, 2, 3)", {"edge_where": "w + 1"}, "edge_where is no condition"),
    ],
)
def test_refusals(spark, ids, edges, settings, message):
    with pytest.raises(InputError, match=message):
        cleaned(spark, ids, edges, **settings)


def test_ids_are_numbered_in_order_by_several_tasks(spark, monkeypatch):
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.SORTED_BYTES", 4000)
    ids = spark.range(500, numPartitions=3).selectExpr("concat('é', hex(xxhash64(id))) as id", "id as was")

    numbering = number_vertices(ids, "id", ["was"], Tasks(Stages(spark)))

    assert len(numbering.vertices.order.parts) > 3
    assert [row[1:] for row in numbering.frame("was").orderBy("number").collect()] == sorted(ids.collect())


def test_allow_dangling_goes_on(spark):
    assert cleaned(spark, "'a', 'b'", "('A', 'B')", allow_dangling=True)[0].dangling == 1
