"""Measures whose options name files."""

import pytest

from tests.command import hybridsim, report, table


@pytest.fixture
def run(tmp_path):
    (tmp_path / "v.csv").write_text("id,size,kind\na,1,x\nb,1,y\nc,5,x\nd,5,y\n")
    (tmp_path / "e.csv").write_text("src,dst\na,b\n")

    def content_scores(output, settings):
        common = f'vertices = "v.csv"\nedges = "e.csv"\noutput = "{output}"\nall_pairs = true\n'
        (tmp_path / "job.toml").write_text(common + settings)
        assert hybridsim("run", tmp_path / "job.toml") == 0
        return table(tmp_path / output).query("src == 'a'").content.tolist()

    return content_scores


def test_a_learned_model_is_saved_and_reused(run, tmp_path):
    (tmp_path / "examples.csv").write_text("src,dst,similar\na,b,true\nc,d,true\na,c,false\nb,d,false\na,d,false\n")
    learned = 'content = "size,kind"\nmeasure = "learned"\n'

    assert run("first", learned + 'options.examples = "examples.csv"') == pytest.approx([0, 1, 1])
    assert run("again", learned + 'options.model = "first/model.json"') == pytest.approx([0, 1, 1])
    assert report(tmp_path / "first")["measure"]["held_out_error"]["examples"] == 1


def test_precomputed_scores(run, tmp_path):
    (tmp_path / "scores.csv").write_text("src;dst;score\nb;a;0,25\na;d;0,5\n")

    assert run("out", 'measure = "precomputed"\noptions.table = "scores.csv"') == [0.25, 0, 0.5]


def test_a_module_beside_the_settings_is_found(run, tmp_path):
    (tmp_path / "my_gaps.py").write_text("def gap(a, b):\n    return abs(a - b)\n")

    assert run("out", 'content = "size"\nmeasure = "my_gaps:gap"\noptions.distance = true') == [0, 4, 4]


@pytest.mark.slow
def test_such_a_module_travels_to_sparks_workers_too(spark, run, tmp_path):
    (tmp_path / "my_steps.py").write_text("def gap(a, b):\n    return abs(a - b)\n")

    assert run("out", 'content = "size"\nmeasure = "my_steps:gap"\noptions.distance = true') == [0, 4, 4]
    assert report(tmp_path / "out")["engine"] == "spark"
