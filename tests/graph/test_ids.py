"""A value names the same vertex whatever its type, in a table and as a Python value."""

from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridsim_spark import InputError
from hybridsim_spark.core.settings import Settings
from hybridsim_spark.graph.joining import join_ids
from hybridsim_spark.graph.numbering import number_vertices
from hybridsim_spark.runtime.datasets import ArrowDataset, Task
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.storage import Scope
from tests.graphs import dataset, embedded, in_a_task

# Each way to hold a whole number: its type, the bits that it has room for, and the value.
FORMS = {
    "byte": (pa.int8(), 7, int),
    "int": (pa.int32(), 31, int),
    "long": (pa.int64(), 63, int),
    "text": (pa.string(), 70, str),
    "double": (pa.float64(), 52, float),
    "decimal": (pa.decimal128(20, 0), 64, Decimal),
    "short decimal": (pa.decimal128(12, 2), 31, lambda number: Decimal(f"{number}.00")),
    "dotted text": (pa.string(), 70, "{}.0".format),
    "decimal text": (pa.string(), 70, "{}.00".format),
}


def numbers_within(bits):
    return st.integers(-9, 9) | st.integers(-(2**bits), 2**bits - 1)


def named(ids, values):
    """For each value, the index of the id that it names, or None."""
    runner = embedded(Settings())
    vertices = number_vertices(dataset(pa.table({"id": ids})), "id", [], runner)
    rows = dataset(pa.table({"end": values, "row": range(len(values))}))
    joined = join_ids(rows, ["end"], vertices, runner, lambda batch: {"row": batch["row"]})
    with in_a_task(runner):
        found = {row["row"]: row["end"] for batch in joined.table.batches() for row in batch.to_pylist()}
        numbers = [found.get(row, -1) for row in range(len(values))]
        assert vertices.id_rule.numbers(vertices.order, values.to_pylist()).tolist() == numbers
        places = vertices.order.column("place")
    return [None if number < 0 else places[number] for number in numbers]


@pytest.mark.parametrize("own", FORMS)
@settings(max_examples=30)
@given(st.sampled_from(list(FORMS)), st.data())
def test_a_whole_number_is_one_id_in_every_form(own, other, data):
    (kind, bits, held), (other_kind, other_bits, other_held) = FORMS[own], FORMS[other]
    ids = data.draw(st.lists(numbers_within(bits), min_size=1, max_size=8, unique=True))
    ends = data.draw(st.lists(numbers_within(other_bits), max_size=8)) + [id for id in ids if abs(id) < 2**other_bits]

    found = named(pa.array(map(held, ids), kind), pa.array([*map(other_held, ends), None], other_kind))

    assert found == [ids.index(end) if end in ids else None for end in [*ends, None]]


@pytest.mark.parametrize("own", FORMS)
@pytest.mark.parametrize(
    "values", [[7.5, 7.001, float("nan"), float("inf")], ["7.5", "", "7a", "0x7"], [Decimal("7.5")]]
)
def test_nothing_is_rounded_to_an_id(own, values):
    kind, _, held = FORMS[own]

    assert named(pa.array(map(held, [0, 7, 8]), kind), pa.array(values)) == [None] * len(values)


@given(st.lists(st.sampled_from(["7", "007", "7.0", "7.00", "+7", " 7", "a", "A", "é", ""]), min_size=1, unique=True))
def test_texts_that_differ_are_different_ids(ids):
    assert named(pa.array(ids), pa.array(ids)) == list(range(len(ids)))


@pytest.mark.parametrize(
    ("ids", "place"),
    [(["a", "7.0"], 1), (["7.5", "7.0"], 1), (["7.0", "7"], 1), (["7.0", "7.00"], None), (["007"], None)],
)
def test_a_number_names_the_one_text_that_spells_it(ids, place):
    assert named(pa.array(ids), pa.array([7])) == [place]


def test_a_list_is_no_id():
    with pytest.raises(InputError, match="Ids must be integers or text"):
        named(pa.array([7]), pa.array([[7]]))


@pytest.mark.parametrize("kind", [pa.int64(), pa.string(), pa.decimal128(20, 0)])
def test_ids_that_several_tasks_sort_are_numbered_in_order(kind, monkeypatch):
    monkeypatch.setattr("hybridsim_spark.graph.numbering.SORTED_IDS", 70)
    ids = pa.array(np.random.default_rng(0).permutation(500)).cast(kind)

    def numbered(ids):
        batches = pa.table({"id": ids}).to_batches(200)
        table = ArrowDataset(batches[0].schema, [Task(partial(list, [batch])) for batch in batches])
        return number_vertices(table, "id", [], runner).order

    with EmbeddedRunner(2**20) as runner, Scope(runner.folder.path).entered():
        order = numbered(ids)

        assert len(order.parts) == 8
        assert order.slice(range(500))["id"] == ids.sort() == ids.take(order.column("place"))
        with pytest.raises(InputError, match='"7" is in 2 rows'):
            numbered(pa.concat_arrays([ids, pa.array([7]).cast(kind)]))
