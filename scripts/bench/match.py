"""Matching two catalogues. The true pairs are used only to judge.

python -m scripts.bench.match FOLDER    finds the content top 10 by sparse_dot_topn, to be timed
"""

import json
import string
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scripts.bench.peers import CORES
from scripts.bench.watch import watched

Figures = dict[str, Any]
Catalogue = tuple[pd.DataFrame, pd.DataFrame]  # vertices and edges

DBP15K = ("dbp15k_zh_en", "dbp15k_ja_en")
TABLES = ("vertices", "edges", "other_vertices", "other_edges", "truth")
TEST_PAIRS = 10_500


@dataclass(frozen=True)
class Case:
    first: Catalogue
    other: Catalogue
    content: list[str]
    truth: pd.DataFrame  # with the pairs that have lost an end, whose other end is then known to have no match

    @classmethod
    def read(cls, folder: Path) -> "Case":
        tables = [pd.read_parquet(folder / f"{name}.parquet") for name in TABLES]
        return cls((tables[0], tables[1]), (tables[2], tables[3]), ["name"], tables[4])

    @classmethod
    def split(cls, graph: Path, content: list[str], typos: float, size: int | None = None) -> "Case":
        """One graph as two sources. Each has 70% of the edges, and each record has its own typos and gaps."""
        random, sources = np.random.default_rng(0), []
        vertices = pd.read_parquet(graph / "vertices.parquet", columns=["id", *content])[:size]
        edges = pd.read_parquet(graph / "edges.parquet", columns=["src", "dst"]).dropna().drop_duplicates()
        for _ in range(2):
            ids = pd.Series(random.permutation(len(vertices)), vertices.id)
            columns = {name: [_mistyped(text, typos, random) for text in vertices[name]] for name in content}
            rows = pd.DataFrame({"id": ids.to_numpy(), **columns})
            rows[content[1:]] = rows[content[1:]].mask(random.random((len(rows), len(content) - 1)) < 0.3)
            links = edges[random.random(len(edges)) < 0.7]
            sources.append((rows, pd.DataFrame({end: links[end].map(ids) for end in links}).dropna().astype(int)))
        return cls(sources[0], sources[1], content, pd.DataFrame({"src": sources[0][0].id, "dst": sources[1][0].id}))

    def with_gaps(self, seed: int = 0) -> "Case":
        """A quarter of the true pairs lose their left end, and a quarter their right."""
        fate = np.random.default_rng(seed).integers(4, size=len(self.truth))
        first, other = _without(self.first, self.truth.src[fate == 0]), _without(self.other, self.truth.dst[fate == 1])
        return replace(self, first=first, other=other)


def _mistyped(text: str | None, share: float, random: np.random.Generator) -> str | None:
    """That share of the characters is dropped, replaced, or has another after it."""
    letters = list(text or "")
    for place in np.flatnonzero(random.random(len(letters)) < share):
        other = string.ascii_lowercase[random.integers(26)]
        letters[place] = ("", other, letters[place] + other)[random.integers(3)]
    return "".join(letters) or None


def _without(catalogue: Catalogue, ids: pd.Series) -> Catalogue:
    vertices, edges = catalogue
    return vertices[~vertices.id.isin(ids)], edges[~(edges.src.isin(ids) | edges.dst.isin(ids))]


def cases(data: Path) -> Iterator[tuple[str, Case]]:
    for name in DBP15K:
        yield name, (case := Case.read(data / name))
        yield f"{name}, with gaps", case.with_gaps()
    yield "openflights, with gaps", (case := airports(data))
    yield "openflights, with gaps and no links", replace(case, first=(case.first[0], None), other=(case.other[0], None))
    yield "wikispeedia, with gaps", Case.split(data / "wikispeedia", ["title"], 0.15).with_gaps()


def airports(data: Path) -> Case:
    return Case.split(data / "openflights", ["name", "city"], 0.08).with_gaps()


def matched(case: Case, **settings: Any) -> pd.DataFrame:
    from hybridsim_spark import match

    return match(*case.first, *case.other, content=case.content, threshold=0, **settings).toPandas()


def judged(case: Case, rows: pd.DataFrame) -> Figures:
    """Take one-to-one rows with a confidence. Those with neither end in the truth may be right or wrong."""
    truth = case.truth
    true = (truth.src.isin(case.first[0].id) & truth.dst.isin(case.other[0].id)).sum()
    rows = rows[rows.src.isin(truth.src) | rows.dst.isin(truth.dst)].sort_values("confidence", ascending=False)
    right, sure = (rows.src.map(truth.set_index("src").dst) == rows.dst).to_numpy(), rows.confidence.to_numpy() >= 0.5
    return {
        "found": right.sum() / true,
        "f1": 2 * right[sure].sum() / (sure.sum() + true),
        "best_f1": (2 * right.cumsum() / (1 + np.arange(len(right)) + true)).max(),
        "confidence": rows.confidence[sure].mean(),
        "right": right[sure].mean(),
        "all_confidence": rows.confidence.mean(),
        "all_right": right.mean(),
    }


def by_content(case: Case) -> pd.DataFrame:
    """The cosine of tf-idf on character trigrams, among each record's top 10."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    first, other = case.first[0], case.other[0]
    texts = map(" ".join, pd.concat([first, other])[case.content].fillna("").to_numpy())
    rows = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), dtype=np.float32).fit_transform(texts)
    best = sp_matmul_topn(rows[: len(first)], rows[len(first) :].T, 10, n_threads=CORES).tocoo()
    return pd.DataFrame(
        {"src": first.id.to_numpy()[best.row], "dst": other.id.to_numpy()[best.col], "confidence": best.data}
    )


def by_splink(case: Case) -> pd.DataFrame:
    """Jaro–Winkler levels on each column, blocked on a few prefixes, and trained as Splink's tutorial does."""
    import splink.comparison_library as cl
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    blocks: list[Any] = [block_on(f"substr({name}, {start}, 3)") for name in case.content for start in (1, 4)]
    settings = SettingsCreator(
        link_type="link_only",
        unique_id_column_name="id",
        comparisons=[cl.JaroWinklerAtThresholds(name, [0.95, 0.9, 0.8, 0.7]) for name in case.content],
        blocking_rules_to_generate_predictions=blocks,
        probability_two_random_records_match=0.67 / len(case.other[0]),  # the true one
    )
    database = DuckDBAPI()
    tables = [
        database.register(side[0], dataset_display_name=name) for name, side in (("a", case.first), ("b", case.other))
    ]
    linker = Linker(tables, settings)
    linker.training.estimate_u_using_random_sampling(max_pairs=2e6, seed=1)
    for name in case.content:
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(name))
    rows = linker.inference.predict(threshold_match_probability=1e-4).as_pandas_dataframe()
    return pd.DataFrame({"src": rows.id_l, "dst": rows.id_r, "confidence": rows.match_probability})


def greedily(pairs: pd.DataFrame) -> pd.DataFrame:
    """One to one, from the best pair down."""
    firsts, others, kept = set(), set(), []
    for index, src, dst in pairs.sort_values("confidence", ascending=False, kind="stable")[["src", "dst"]].itertuples():
        if src not in firsts and dst not in others:
            firsts.add(src)
            others.add(dst)
            kept.append(index)
    return pairs.loc[kept]


def quality(data: Path) -> Iterator[Figures]:
    for name, case in cases(data):
        content = judged(case, greedily(by_content(case)))
        yield {
            "case": name,
            **judged(case, matched(case)),
            "content": {key: content[key] for key in ("found", "best_f1")},
        }
    for name in DBP15K:
        case = Case.read(data / name)
        case = replace(case, truth=case.truth.sample(TEST_PAIRS, random_state=0))
        rows = matched(case, sources=case.truth.src.tolist(), targets=case.truth.dst.tolist())
        yield {"case": f"{name}, among the test pairs", "found": judged(case, rows)["found"]}
    yield {"case": "openflights, by Splink", **judged(case := airports(data), greedily(by_splink(case)))}


def against_content(data: Path) -> Iterator[Figures]:
    """Whole processes on dbp15k_zh_en."""
    folder = data / DBP15K[0]
    yield _command(folder, "name") | {"peer_seconds": watched("-m", __name__, folder)["seconds"]}


def million(data: Path, folder: Path, sizes: Sequence[int] = (100_000, 1_000_000)) -> Iterator[Figures]:
    """So many names of ncbi_taxonomy, with their tree, as two sources."""
    for size in sizes:
        if not (own := folder / f"catalogues-{size}").exists():
            own.mkdir()
            case = Case.split(data / "ncbi_taxonomy", ["text"], 0.03, size)
            for name, table in zip(TABLES, (*case.first, *case.other, case.truth), strict=True):
                table.to_parquet(own / f"{name}.parquet")
        yield {"records": size} | _command(own, "text")


def _command(folder: Path, content: str) -> Figures:
    with tempfile.TemporaryDirectory() as output:
        tables = (f"--{name.replace('_', '-')}={folder}/{name}.parquet" for name in TABLES)
        found = watched("-m", "hybridsim_spark", "match", *tables, f"--content={content}", f"--output={output}/out")
        report = json.loads(Path(output, "out/report.json").read_text())
    return found | next(row for row in report["truth"] if row["threshold"] == 0.5) | {"stages": report["seconds"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as written:
        by_content(Case.read(Path(sys.argv[1]))).to_parquet(f"{written}/lists.parquet")
