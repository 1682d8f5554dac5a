"""A graph, its right rows, and the servers that several files share."""

import pytest

from scripts.bench.generate import generate, write
from scripts.servers.standalone import standalone
from tests.command import hybridsim, table


def pytest_collection_modifyitems(items):
    for item in items:
        if "deployment" in item.path.parts:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def graph(tmp_path_factory):
    return write(tmp_path_factory.mktemp("graph"), *generate(2000))


@pytest.fixture(scope="session")
def flags(graph):
    """For a job of several blocks."""
    inputs = ["--vertices", graph / "vertices.parquet", "--edges", graph / "edges.parquet"]
    return [*inputs, "--content", "words", "--task-memory", 4]


@pytest.fixture(scope="session")
def local_rows(flags, tmp_path_factory):
    output = tmp_path_factory.mktemp("local")
    assert hybridsim("run", *flags, "--output", output, "--engine", "embedded") == 0
    return table(output)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with standalone(tmp_path_factory.mktemp("cluster")) as found:
        yield found
