"""The commands that use the tables, on the bundled sample."""

import json

import pytest

from tests.command import DEMO, hybridsim, report, table

pytestmark = [pytest.mark.usefixtures("spark"), pytest.mark.slow]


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
    assert json.loads((tmp_path / "evaluation.json").read_text())["recommended_content_weight"] < 1
    assert "The links help" in (tmp_path / "evaluation.html").read_text()


def test_explain_and_estimate_print(capsys):
    assert hybridsim("explain", DEMO, "--pair", 1, 2) == 0
    assert "spotted" in capsys.readouterr().out
    assert hybridsim("estimate", DEMO) == 0
    assert "pairs: 552" in capsys.readouterr().out
