"""Which engine runs. Only the choice is made here, so none of these paths or masters is reached."""

import sys

import pytest

from hybridsim_spark import InputError, hybrid_similarity
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.app.engines import open_runner, pointer_to_spark
from tests.command import DEMO, hybridsim, process
from tests.graphs import worked_example

BEYOND_EMBEDDED = [
    ({"algorithm": "components"}, "the algorithm components"),
    ({"algorithm": "label-propagation"}, "the algorithm label-propagation"),
    ({"edges": "table:cites"}, "Spark's catalog"),
    *(({name: "nosuch:///x"}, "a path that is not local") for name in ("vertices", "output", "previous", "work_dir")),
    ({"options": {"table": "nosuch:///x"}}, "a path that is not local"),
]
SITE_FILES = {
    "master/spark-defaults.conf": "spark.master local[3]\n",
    "lake/spark-defaults.conf": "spark.hadoop.fs.defaultFS=nosuch:///\n",
    "hadoop/core-site.xml": "<configuration><property><name>fs.defaultFS</name><value>nosuch:///</value></property>"
    "</configuration>",
}
WITHOUT_SPARK = """
import sys
from hybridsim_spark.cli import main

print("status", main(sys.argv[1:]), {"pyspark", "py4j"} & sys.modules.keys())
"""


def pointer(**settings):
    return pointer_to_spark(CommandSettings.of(settings))


@pytest.mark.parametrize("path", ["v.csv", "/data/v.csv", "file:///data/v.csv", "2027-01-01T00:00/v.csv"])
def test_the_default_is_embedded(path):
    with open_runner(CommandSettings.of({"vertices": path})) as runner:
        assert runner.engine == "embedded"


@pytest.mark.parametrize(
    ("settings", "sign"),
    [
        *BEYOND_EMBEDDED,
        ({"engine": "spark"}, "the setting engine"),
        ({"master": "local[3]"}, "Spark's settings"),
        ({"spark": {"spark.ui.enabled": "false"}}, "Spark's settings"),
    ],
)
def test_settings_that_point_to_spark(settings, sign):
    assert pointer(**settings) == sign


@pytest.mark.parametrize(
    ("variable", "value", "sign"),
    [
        ("PYSPARK_GATEWAY_PORT", "0", "spark-submit"),
        ("MASTER", "local[3]", "this machine's Spark master"),
        ("SPARK_REMOTE", "local", "this machine's Spark master"),
        ("PYSPARK_SUBMIT_ARGS", "--master local[3] pyspark-shell", "this machine's Spark master"),
        ("SPARK_CONF_DIR", "master", "this machine's Spark master"),
        ("SPARK_CONF_DIR", "lake", "this machine's default file system"),
        ("HADOOP_CONF_DIR", "hadoop", "this machine's default file system"),
    ],
)
def test_surroundings_point_to_spark_unless_overruled(tmp_path, monkeypatch, variable, value, sign):
    for name, text in SITE_FILES.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, value)

    assert (pointer(), pointer(engine="embedded")) == (sign, None)


@pytest.mark.parametrize(("settings", "sign"), BEYOND_EMBEDDED)
def test_embedded_refuses_what_it_cannot_do(settings, sign):
    checked = CommandSettings.of(settings | {"engine": "embedded"})

    with pytest.raises(InputError, match=f"cannot go with {sign}. Use --engine spark"), open_runner(checked):
        pass


def test_the_command_refuses_it_with_2(tmp_path, capsys):
    assert hybridsim("run", DEMO, "--engine", "embedded", "--edges", "table:cites", "--output", tmp_path) == 2
    assert "--engine spark" in capsys.readouterr().err


def test_an_embedded_run_imports_no_spark(tmp_path):
    assert "status 0 set()" in process(sys.executable, "-c", WITHOUT_SPARK, "run", DEMO, "--output", tmp_path)


def test_a_running_session_and_a_dataframe_point_to_spark(spark):
    assert pointer() == "the running session"
    assert hybrid_similarity(*worked_example().frames(), content="x", engine="embedded").report["engine"] == "embedded"
    with pytest.raises(InputError, match=r'cannot go with a DataFrame\. Use engine="spark"'):
        hybrid_similarity(spark.range(2), content="id", engine="embedded")
