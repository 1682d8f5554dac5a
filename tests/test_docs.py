import re
from dataclasses import fields

import pytest

from hybridsim_spark.cli.config import CommandSettings
from hybridsim_spark.measures import MEASURES, options_of
from tests.command import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_examples(spark, page):
    names = {"vertices": "articles", "edges": "links"}
    scope = {name: spark.read.csv(f"{ROOT}/conf/sample/{file}.csv", header=True) for name, file in names.items()}
    for block in blocks(page, "python"):
        exec(block, scope)
    return scope


def test_the_example_of_a_custom_measure(spark):
    found = run_examples(spark, ROOT / "docs/measures.md")

    assert found["by_initial"].where("src = '1' and dst = '7'").first().content == 1  # the two Jaguars
    assert found["by_length"].where("src = '1' and dst = '7'").first().content == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/settings.md", "docs/using.md"])
def test_the_other_python_examples(spark, page):
    assert run_examples(spark, ROOT / page)["similar"].count() > 24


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
