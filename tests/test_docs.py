import re
from dataclasses import fields

import pandas as pd
import pytest

import hybridsim_spark
from hybridsim_spark.app.config import CommandSettings
from hybridsim_spark.measures import MEASURES, options_of
from tests.command import ROOT, hybridsim, table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_examples(page):
    names = {"vertices": "articles", "edges": "links"}
    scope = {name: pd.read_csv(ROOT / f"conf/sample/{file}.csv") for name, file in names.items()}
    for block in blocks(page, "python"):
        exec(block, scope)
    return scope


def test_the_example_of_a_custom_measure():
    found = run_examples(ROOT / "docs/measures.md")

    jaguars = (found[name].toPandas().query("src == 1 and dst == 7") for name in ("by_initial", "by_length"))
    assert [rows.content.item() for rows in jaguars] == [1, 0]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/using.md"])
def test_the_other_python_examples(page):
    assert run_examples(ROOT / page)["similar"].count() > 24


@pytest.mark.slow
def test_the_guide_shows_the_lists_that_its_settings_give(data, tmp_path):
    shown = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", (ROOT / "docs/guide.md").read_text("utf-8"), re.MULTILINE))
    (sources := tmp_path / "sources.csv").write_text("\n".join(["id", *shown]))

    assert hybridsim("run", ROOT / "conf/debian.toml", "--sources", sources, "--output", tmp_path / "out") == 0

    rows = table(tmp_path / "out", "profile").sort_values("rank")
    assert len(shown) == 13
    assert rows.groupby("src").dst.agg(", ".join).to_dict() == shown


def test_every_public_name_is_described():
    page = (ROOT / "docs/python.md").read_text("utf-8")

    assert [name for name in hybridsim_spark.__all__ if f"`{name}" not in page] == ["__version__"]


def test_every_setting_measure_and_option_is_described():
    settings, measures = ((ROOT / "docs" / page).read_text("utf-8") for page in ("settings.md", "measures.md"))
    names = {*MEASURES, *(option for kind in MEASURES.values() for option in options_of(kind))}

    assert [
        spec.name for spec in fields(CommandSettings) if spec.metadata["help"] and f"`{spec.name}`" not in settings
    ] == []
    assert [name for name in names if not re.search(rf"\b{name}\b", measures)] == ["package.module:name"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    assert [
        link for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")) if not (page.parent / link).exists()
    ] == []
