import logging

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from hybridsim_spark import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.cleaning import clean_edges, edge_rows
from hybridsim_spark.graph.numbering import number_vertices
from tests.graphs import dataset, embedded, in_a_task

BIG = 2**53


def cleaned(ids, edges, **settings):
    """Take DuckDB's SQL for the rows of both tables. Return the edges, and each neighbour's share by ids."""
    checked = Settings(**settings)
    runner = embedded(checked)
    vertices = number_vertices(dataset(duckdb.sql(f"select unnest([{ids}]) as id").to_arrow_table()), "id", [], runner)
    table = duckdb.sql(f"values {edges}").to_arrow_table()
    table = table.rename_columns(["src", "dst", "w"][: table.num_columns])
    found = clean_edges(edge_rows(dataset(table), checked, None), vertices, runner, checked)
    with in_a_task(runner):
        numbers = np.arange(vertices.size, dtype=np.int32)
        names, shares = vertices.ids(numbers).to_pylist(), found.shares(numbers).todok()
    return found, {(names[a], names[b]): share for (a, b), share in shares.items() if a != b}


def test_repeats_loops_and_unknown_ends(caplog):
    with caplog.at_level(logging.WARNING):
        edges, shares = cleaned("1, 2, 3, 4", "(1,2), (1,2), (2,1), (3,2), (3,3), (1,9), (null,1), (9,2)")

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
        ("1, 2, 3", "(1::double, 3::double)", (1, 3)),
    ],
)
def test_ids_match_across_types(ids, edges, linked):
    assert cleaned(ids, edges)[1].keys() == {linked, linked[::-1]}


@pytest.mark.parametrize(
    ("direction", "shares"),
    [
        ("both", {(1, 2): 0.75, (1, 3): 0.25, (2, 1): 1, (3, 1): 1}),
        ("out", {(1, 2): 1, (2, 1): 1, (3, 1): 1}),
        ("in", {(1, 2): 2 / 3, (1, 3): 1 / 3, (2, 1): 1}),
    ],
)
def test_weights_add_up_and_the_larger_direction_counts(direction, shares):
    found = cleaned("1, 2, 3", "(1,2,1), (1,2,2), (2,1,2), (3,1,1)", edge_weight="w", direction=direction)

    assert found[1] == pytest.approx(shares)


@pytest.mark.parametrize(
    ("ids", "edges", "settings", "message"),
    [
        ("1, 2, 2", "(1, 2)", {}, 'The id "2" is in 2 rows'),
        ("1, null", "(1, 2)", {}, 'id column "id" is null'),
        ("'a', 'b'", "('A', 'B')", {}, r"commonest: .A. \(1\).* Vertex ids: 'a', 'b'.*--allow-dangling"),
        (f"1, {BIG + 1}", f"(1::double, {BIG}::double)", {}, "too large to have kept its last digits"),
        ("1, 2", "(1, 2, -1)", {"edge_weight": "w"}, 'column "w" .* between "1" and "2"'),
        ("1, 2", "(1, 2, 'NaN'::double)", {"edge_weight": "w"}, 'column "w"'),
        ("1, 2", "(1, 2, 'heavy')", {"edge_weight": "w"}, 'column "w" holds the text "heavy"'),
        ("1, 2", "(1, 2, 3)", {"edge_where": "kind = 1"}, "edge_where is no condition.*kind"),
        ("1, 2", "(1, 2, 3)", {"edge_where": "w >"}, "edge_where is no condition"),
        ("1, 2", "(1, 2, 3)", {"edge_where": "w + 1"}, "edge_where is no condition"),
    ],
)
def test_refusals(ids, edges, settings, message):
    with pytest.raises(InputError, match=message):
        cleaned(ids, edges, **settings)


def test_ids_are_numbered_in_order_by_several_tasks(monkeypatch):
    monkeypatch.setattr("hybridsim_spark.runtime.blocks.SORTED_BYTES", 4000)
    ids = [f"é{id:X}" for id in np.random.default_rng(0).integers(2**63, size=500)]
    runner = embedded(Settings())

    vertices = number_vertices(dataset(pa.table({"id": ids, "was": range(500)})), "id", ["was"], runner)

    assert len(vertices.order.parts) > 3
    with in_a_task(runner):
        found = vertices.ids(np.arange(500)).to_pylist(), vertices.columns(np.arange(500), ["was"])[0].to_pylist()
    assert list(zip(*found, strict=True)) == sorted(zip(ids, range(500), strict=True))


def test_allow_dangling_goes_on():
    assert cleaned("'a', 'b'", "('A', 'B')", allow_dangling=True)[0].dangling == 1
