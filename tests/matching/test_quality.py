from dataclasses import replace

import pytest

from scripts.bench.match import Case, airports, by_content, greedily, judged, matched

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "found", "f1"), [("dbp15k_zh_en", 0.93, 0.78), ("dbp15k_ja_en", 0.96, 0.83)])
def test_it_aligns_two_knowledge_graphs_and_knows_how_well(data, name, found, f1):
    case = Case.read(data / name)

    whole, gaps = (judged(own, matched(own)) for own in (case, case.with_gaps()))

    assert whole["found"] >= found and gaps["f1"] >= f1
    for figures in (whole, gaps):
        assert figures["confidence"] == pytest.approx(figures["right"], abs=0.05)
        assert figures["all_confidence"] == pytest.approx(figures["all_right"], abs=0.05)


def test_with_few_links_or_none_it_keeps_up_with_content_at_its_best_threshold(data):
    pytest.importorskip("sparse_dot_topn")
    case = airports(data)
    bare = replace(case, first=(case.first[0], None), other=(case.other[0], None))

    best = judged(case, greedily(by_content(case)))["best_f1"]

    assert min(judged(own, matched(own))["f1"] for own in (case, bare)) > best - 0.01
