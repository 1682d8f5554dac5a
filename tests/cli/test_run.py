from dataclasses import replace

import pytest

from tests.command import DEMO, hybridsim, report, save, table
from tests.graphs import token_graph, worked_example
from tests.oracle import SCORES


def test_all_four_tables_and_the_report(tmp_path):
    graph, out, names = token_graph(40), tmp_path / "out", ("combined", "contextual", "neighbor", "content")
    (tmp_path / "sources.txt").write_text("\n".join(map(str, graph.ids[:25])))
    flags = ["--tables", ",".join(names), "--sources", tmp_path / "sources.txt", "--content-weight", 0.2]

    assert hybridsim("run", *save(graph, tmp_path), *flags, "--output", out) == 0

    oracle, found = graph.oracle(content_weight=0.2), report(out)
    for name in names:
        oracle.check(table(out, name), name, top_k=10, sources=graph.ids[:25])
        rows, notes = table(out, name), found["tables"][name]
        isolated = [id for id, links in zip(graph.ids, oracle.linked, strict=True) if not links.any()]
        assert (notes["rows"], notes["recall"]) == (len(rows), None)
        assert notes["concentration"]["isolated_share_of_places"] == rows.dst.isin(isolated).mean()
        assert notes["concentration"]["commonest_dst"][0] == {
            "id": rows.dst.mode()[0],
            "rows": rows.dst.value_counts().max(),
            "share_of_lists": rows.dst.value_counts().max() / rows.src.nunique(),
        }
    assert found["graph"] == {
        "vertices": 40,
        "missing_ids": [str(max(graph.ids) + 1)],
        "edges": oracle.linked.sum() // 2,
        "self_loops": sum(src == dst for src, dst in graph.edges),
        "dangling_edges": 1,
        "isolated_vertices": (~oracle.linked.any(axis=1)).sum(),
        "empty_content": sum(not content for content in graph.contents),
    }
    assert (found["format_version"], found["settings"]["measure"], found["settings"]["top_k"]) == (1, "jaccard", 10)
    assert {path.name for path in out.iterdir()} == {*names, "report.json"}
    assert (found["engine"], found["versions"]["spark"]) == ("embedded", None)


def test_without_edges_every_score_is_the_content_score(tmp_path):
    graph, out = token_graph(40), tmp_path / "out"

    assert hybridsim("run", *save(graph, tmp_path)[:2], "--content", "x", "--output", out) == 0

    replace(graph, edges=[]).oracle().check(rows := table(out), top_k=10)
    for score in SCORES:
        assert rows[score].tolist() == pytest.approx(rows.content.tolist())


def test_the_demo_pairs_articles_of_one_subject(tmp_path, capsys):
    assert hybridsim("run", DEMO, "--show", "title,topic", "--output", tmp_path) == 0

    best = table(tmp_path).query("rank == 1").set_index("src_title")
    assert best.dst_topic[["Jaguar (cat)", "Jaguar (car)", "NumPy"]].tolist() == ["animals", "cars", "computing"]
    assert f"rows in {tmp_path}/combined" in capsys.readouterr().out


def test_catalog_tables_a_pair_list_and_sparks_secrets(spark, tmp_path, capsys):
    for name, frame in zip(("papers", "cites"), worked_example().frames(), strict=True):
        spark.createDataFrame(frame.to_pandas()).write.saveAsTable(name)
    (tmp_path / "pairs.csv").write_text("Source;Target\r\na;b\r\nc;c\r\n")
    inputs = ["--vertices", "table:papers", "--edges", "table:cites", "--pairs", tmp_path / "pairs.csv"]
    secrets = ["--conf", "spark.hadoop.fs.s3a.secret.key=hunter2", "--conf", "spark.odd=jdbc:x;hunter2"]

    assert hybridsim("run", *inputs, *secrets, "--content", "x", "--output", tmp_path / "out") == 0

    assert table(tmp_path / "out").combined.tolist() == pytest.approx([13 / 24, 2 / 3])
    assert report(tmp_path / "out")["engine"] == "spark"
    assert "hunter2" not in "".join(capsys.readouterr()) + str(report(tmp_path / "out"))


@pytest.mark.parametrize("output", [".", "vertices.parquet", "link"])
def test_an_output_that_overlaps_an_input_is_refused(tmp_path, capsys, output):
    (tmp_path / "link").symlink_to(tmp_path)

    assert hybridsim("run", *save(worked_example(), tmp_path), "--output", tmp_path / output, "--overwrite") == 2

    assert "overlaps the input" in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 3


def test_a_failed_run_leaves_the_earlier_result(tmp_path, capsys):
    flags = [*save(worked_example(), tmp_path), "--output", tmp_path / "out", "--overwrite"]
    assert hybridsim("run", *flags) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    poor_search = ["--method", "lsh", "--tables", "content", "--threshold", 0.2, "--bands", 1, "--rows", 32]

    assert hybridsim("run", *flags, "--content", "y") == 2
    assert hybridsim("run", *flags, *poor_search, "--max-rounds", 1, "--min-recall", 0.9) == 1

    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()} == before
    assert "Traceback" not in capsys.readouterr().err
