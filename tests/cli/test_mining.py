"""The commands that use the tables, on the bundled sample."""

import json

import pytest

from tests.command import DEMO, hybridsim, report, table

NO_EDGES = ["--vertices", DEMO.parent / "sample/articles.csv", "--content", "text"]


def test_the_commands_share_one_folder(tmp_path):
    flags = ["--output", tmp_path, "--no-exclude-linked", "--top-k", 5]
    assert hybridsim("run", DEMO, *flags) == 0
    assert hybridsim("cluster", DEMO, *flags, "--clusters", 4, "--label", "topic") == 0
    from_graph = table(tmp_path, "clusters")
    assert (
        hybridsim("cluster", DEMO, *flags, "--clusters", 4, "--label", "topic", "--similarities", tmp_path / "combined")
        == 0
    )
    assert hybridsim("classify", DEMO, *flags, "--label", "topic") == 0
    assert hybridsim("evaluate", DEMO, *flags, "--label", "topic") == 0

    assert from_graph.equals(table(tmp_path, "clusters"))
    assert report(tmp_path)["cluster"]["accuracy"] > 0.9
    assert report(tmp_path)["tables"]["combined"]["rows"] == len(table(tmp_path))
    assert table(tmp_path, "predictions")[["id", "label"]].to_numpy().tolist() == [["24", "places"]]
    assert report(tmp_path)["cluster"]["largest"][0]["size"] == table(tmp_path, "cluster_summaries")["size"].max() == 6
    assert report(tmp_path)["classify"]["content_weight"] == 0.25  # as the file says
    figures = json.loads((tmp_path / "evaluation.json").read_text())
    assert (figures["recommended_content_weight"], figures["recommendation"]["change"]) == (0.25, False)
    assert "Keep --tables combined --content-weight 0.25" in (tmp_path / "evaluation.html").read_text()


def test_cluster_and_classify_choose_unless_told(tmp_path, capsys):
    files = ["--vertices", DEMO.parent / "sample/articles.csv", "--edges", DEMO.parent / "sample/links.csv"]
    flags = [*files, "--content", "text", "--label", "topic", "--output", tmp_path, "--overwrite"]

    assert hybridsim("cluster", *flags, "--clusters", 4) == 0
    assert hybridsim("classify", *flags) == 0

    assert (report(tmp_path)["cluster"]["algorithm"], report(tmp_path)["cluster"]["accuracy"]) == ("smoothed", 1)
    assert report(tmp_path)["classify"]["leave_one_out"]["sample"] == 23
    assert "hunts, predator" in capsys.readouterr().out
    assert hybridsim("classify", *flags, "--tables", "combined") == 0
    assert report(tmp_path)["classify"]["leave_one_out"] is None


def test_explain_and_estimate_print(capsys):
    assert hybridsim("explain", DEMO, "--pair", 1, 2) == 0
    assert "spotted" in capsys.readouterr().out
    assert hybridsim("estimate", DEMO) == 0
    assert "pairs: 552" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("estimate", []),
        ("recommend", []),
        ("explain", ["--pair", 1, 2]),
        ("cluster", ["--clusters", 4]),
        ("cluster", ["--top-k", 3]),
        ("classify", ["--label", "topic"]),
        ("evaluate", ["--label", "topic"]),
    ],
)
def test_edges_may_be_left_out(tmp_path, command, flags):
    output = [] if command in ("estimate", "explain") else ["--output", tmp_path]

    assert hybridsim(command, *NO_EDGES, *flags, *output) == 0

    assert not output or (report(tmp_path)["graph"]["edges"], report(tmp_path)["engine"]) == (0, "embedded")


def test_what_needs_links_says_so(tmp_path, capsys):
    assert hybridsim("evaluate", *NO_EDGES, "--output", tmp_path) == 2
    assert "edges" in capsys.readouterr().err.splitlines()[-1]
