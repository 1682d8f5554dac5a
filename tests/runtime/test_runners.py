"""The runner protocol, on both runners, and what each adds to it."""

import os
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_info

from hybridsim_spark import InputError, hybrid_similarity
from hybridsim_spark.runtime.embedded import EmbeddedRunner
from hybridsim_spark.runtime.spark.cluster import cores_for
from hybridsim_spark.runtime.spark.datasets import SparkDataset
from hybridsim_spark.runtime.spark.runner import SparkRunner
from hybridsim_spark.runtime.stages import OwnBlock
from hybridsim_spark.runtime.storage import Part, StoredTable, current_store
from tests.graphs import table_of, token_graph

VALUES = pa.schema({"value": pa.int64()})


@pytest.fixture
def embedded_runner():
    with EmbeddedRunner(task_bytes=2**20, cores=2) as runner:
        yield runner


@pytest.fixture(params=["embedded", "processes", "spark", "spark with no folder"])
def runner(request, embedded_runner):
    if request.param == "processes":
        embedded_runner.expect_python(lambda: 60.0)
    if not request.param.startswith("spark"):
        yield embedded_runner
        return
    with SparkRunner(request.getfixturevalue("spark")) as runner:
        if request.param == "spark with no folder":
            runner.folder = None
        yield runner


def stored(runner, *blocks):
    return StoredTable.of(runner.map("store", lambda rows: Part.write(pa.record_batch({"value": rows})), blocks))


def test_each_item_gets_its_own_rows_even_if_none(runner):
    def spread(start):
        values = np.arange(start, 60_000, 3)
        values = values[values % 19 != 1]
        return (pa.record_batch({"key": some % 19, "value": some}) for some in np.array_split(values, 9))

    def total(item, batches):
        return item, sum(sum(batch["value"].to_pylist()) for batch in batches)

    rows = [runner.shuffle("spread", spread, starts, VALUES) for starts in ([0, 1], [2], [])]

    found = runner.map("sum", total, range(19), rows=rows)

    assert found == [(key, sum(range(key, 60_000, 19)) * (key != 1)) for key in range(19)]


def test_a_task_reads_what_its_stage_declares(runner):
    table, blocks = stored(runner, [0, 1], [2, 3], [4]), [range(1, 3), range(4, 5)]

    def own(block):
        return table.slice(block)["value"].to_pylist()

    assert runner.map("own", own, blocks, reads=[OwnBlock(table)]) == [[1, 2], [4]]
    assert runner.map("any", lambda _: table.column("value").sum(), blocks, reads=[table]) == [10, 10]
    if runner.engine == "embedded" or not runner.folder:
        with pytest.raises(Exception, match=r"has not declared|No such file"):
            runner.map("other", lambda _: own(range(1)), blocks[1:], reads=[OwnBlock(table)])


def test_bad_input_is_raised_as_itself_and_the_first_of_it(runner):
    def refuse(item):
        time.sleep(0.1 * (item == 1))
        if item:
            raise InputError(f"item {item}")

    with pytest.raises(InputError, match=r"^item 1$"):
        runner.map("refuse", refuse, range(3))


def test_the_stored_tables_go_with_the_job_and_its_result_stays(runner):
    result = runner.collect(runner.read_stored(stored(runner, [1, 2], [3]).parts, VALUES))

    runner.close()

    assert not runner.folder or not runner.folder.exists()
    if runner.engine == "spark":
        runner.spark.catalog.clearCache()
    assert sorted((result.toPandas() if runner.engine == "spark" else result.to_pandas()).value) == [1, 2, 3]


def test_a_spark_stage_has_a_name_and_the_callers_is_kept(spark):
    def description():
        from pyspark import TaskContext

        return TaskContext.get().getLocalProperty("spark.job.description")

    spark.sparkContext.setJobDescription("mine")
    try:
        assert SparkRunner(spark).call("a name", description) == "hybridsim: a name"
        assert spark.sparkContext.getLocalProperty("spark.job.description") == "mine"
    finally:
        spark.sparkContext.setJobDescription(None)


def test_a_shuffle_leaves_no_files_and_holds_few_rows_at_a_time(embedded_runner):
    def spread(_):
        return (pa.record_batch({"key": np.zeros(1000, int), "value": np.arange(1000)}) for _ in range(100))

    rows = embedded_runner.shuffle("spread", spread, [None], VALUES)

    (sizes,) = embedded_runner.map("count", lambda _, batches: [batch.nbytes for batch in batches], [None], rows=[rows])

    assert sum(sizes) == 800_000
    assert max(sizes) <= 2**20 / 8
    assert not embedded_runner.folder.children()


def test_a_task_has_one_blas_thread_and_the_caller_keeps_its_own(embedded_runner):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before = threads()

    assert embedded_runner.call("look", threads) <= {1}
    assert threads() == before


@pytest.mark.parametrize(("pause", "elsewhere"), [(0, False), (0.005, True)])
def test_only_a_slow_measure_in_python_gets_processes(pause, elsewhere):
    def where(a, b, home=os.getpid()):  # noqa: B008
        if pause and os.getpid() == home:
            time.sleep(pause)
        return float(os.getpid() != home)

    job = token_graph(60).job(measure=where, top_k=1)

    assert table_of(job, job.table("content")).content.eq(1).any() == elsewhere
    job.runner.close()


def test_ctrl_c_stops_a_call_and_its_threads_and_removes_its_files(tmp_path):
    graph, main = token_graph(60), threading.main_thread().ident

    def endless(a, b):
        signal.pthread_kill(main, signal.SIGINT)
        while True:
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        hybrid_similarity(*graph.frames(), content="x", measure=endless, work_dir=tmp_path, engine="embedded")

    assert not list(tmp_path.iterdir())


def test_each_task_has_a_partition_of_its_own_where_spark_can_only_hash(spark, monkeypatch):
    def partition(item, batches):
        from pyspark import TaskContext

        return TaskContext.get().partitionId()

    for kind in type(spark.range(0)).__mro__:
        if "repartitionById" in vars(kind):
            monkeypatch.delattr(kind, "repartitionById")
    with SparkRunner(spark) as runner:
        nothing = runner.shuffle("nothing", lambda _: [], [None], VALUES)
        assert runner.map("look", partition, range(7), rows=[nothing]) == list(range(7))


@pytest.mark.parametrize(
    ("settings", "seconds", "cores"),
    [
        ({}, 1e4, 4),
        ({"executor.instances": "3"}, 0, 12),
        ({"dynamicAllocation.enabled": "true"}, 1, 4),
        ({"dynamicAllocation.enabled": "true"}, 1e4, 1000),
        ({"dynamicAllocation.enabled": "true", "dynamicAllocation.maxExecutors": "5"}, 1e4, 20),
    ],
)
def test_stages_are_cut_for_the_cores_that_the_work_can_get(settings, seconds, cores):
    given = {f"spark.{name}": value for name, value in (settings | {"executor.cores": "4"}).items()}

    assert cores_for(SimpleNamespace(conf=given), 4, seconds) == cores


def test_a_spark_that_tells_no_settings_and_keeps_scratch_files_in_its_own_folders(spark, monkeypatch):
    get = type(spark.conf).get

    def guarded(conf, name, *default):
        if name.startswith(("spark.master", "spark.sql.auto", "spark.executor", "spark.dynamic")):
            raise RuntimeError("CONFIG_NOT_AVAILABLE")
        return get(conf, name, *default)

    monkeypatch.setattr(type(spark.conf), "get", guarded)
    with SparkRunner(spark) as runner:
        ids = StoredTable.of([runner.call("store", lambda: Part.write(pa.record_batch({"id": [5, 6]})))])
        joined = runner.join(SparkDataset(spark.range(6, 8)), {"number": "id"}, ids, pa.int64())
        folder, own = runner.call("look", lambda: (str(current_store()), os.environ["SPARK_LOCAL_DIRS"]))

        assert sorted(joined.frame.collect()) == [(6, 1), (7, None)]
        assert folder.startswith(own)
