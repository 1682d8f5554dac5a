"""A small catalogue that changes from day to day, and indexed runs of it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hybridsim_spark.core.settings import Settings
from hybridsim_spark.index import drift
from hybridsim_spark.index.run import IndexedRun
from hybridsim_spark.pipeline import Inputs
from hybridsim_spark.runtime.locations import LocalPath
from hybridsim_spark.search.partial import Partial
from tests.graphs import dataset, embedded, frame, table_of

COLUMNS = "text string, tags array<string>, vector array<float>, price double, lang string, shop string"


class Catalogue:
    """Few words and tags, so that many scores tie. The vertex 500 is a hub."""

    def __init__(self, size=120, seed=0, words=60):
        self.random, self.words = np.random.default_rng(seed), words
        self.items = {id: self.item() for id in [500, *range(1000, 1000 + 10 * (size - 1), 10)]}
        self.edges = {(500, id): 1.0 for id in self.some(size // 8)}
        self.link(size)

    def item(self):
        random = self.random
        words, tags = (random.zipf(1.3, random.integers(count)) % self.words for count in (9, 4))
        return {
            "text": " ".join(f"w{word}" for word in words),
            "tags": [f"t{tag % 9}" for tag in tags] or None,
            "vector": random.standard_normal(4).astype(np.float32).tolist(),
            "price": float(random.integers(20)),
            "lang": [None, *["en"] * 6, *["de"] * 3][random.integers(10)],
            "shop": [None, "a", "b", "c"][random.integers(4)],
        }

    def some(self, count):
        return self.random.choice(sorted(self.items.keys() - {500}), count, replace=False).tolist()

    def link(self, count):
        self.edges |= {tuple(self.some(2)): float(self.random.integers(4)) for _ in range(count)}

    def remove(self, id):
        del self.items[id]
        self.edges = {ends: weight for ends, weight in self.edges.items() if id not in ends}

    def drift(self):
        """An ordinary day: one of each kind of change."""
        edited, moved, gone, copied, *neighbors = self.some(6)
        self.items[edited] = self.item() | {"text": f"w1 new{len(self.edges)}"}
        self.items[moved] = self.items[moved] | {"lang": "de", "shop": "a"}
        self.remove(gone)
        new = max(id for id in range(copied) if id not in self.items)  # between the others, and tied with one
        self.items[new] = self.items[copied]
        self.edges |= {(new, id): 2.0 for id in neighbors}
        del self.edges[list(self.edges)[self.random.integers(len(self.edges))]]
        self.edges[list(self.edges)[self.random.integers(len(self.edges))]] += 1
        self.link(1)

    def inputs(self, **ids):
        vertices = frame([(id, *item.values()) for id, item in self.items.items()], f"id long, {COLUMNS}")
        edges = frame([(*ends, weight) for ends, weight in self.edges.items()], "src long, dst long, weight double")
        chosen = {side: dataset(frame(zip(filter(test, self.items)), "id long")) for side, test in ids.items()}
        return Inputs(dataset(vertices), dataset(edges), **chosen)


@dataclass
class Night:
    run: IndexedRun
    results: dict

    @property
    def mode(self):
        return self.run.notes["mode"]

    def rows(self, table="combined"):
        return table_of(self.run.job, self.results[table])

    def in_full(self, table="combined", **selection):
        """The rows of a full exact run under the same statistics."""
        job = self.run.job
        corpus = replace(job.corpus, settings=replace(job.settings, method="exact", bands=None))
        job = replace(job, corpus=corpus)
        return table_of(job, job.table(table, self.run.job.rules, replace(job.selection(table), **selection)))


def night(inputs, folder, previous=None, tables=("combined",), **settings):
    """Make the tables, and save the index in `folder`."""
    checked = Settings.of({"task_memory": 0.05} | settings)
    run = IndexedRun(checked, tables, embedded(checked), previous and LocalPath(previous))
    run.prepare(inputs, checked)
    results = {table: run.table(table) for table in tables}
    run.save(LocalPath(folder / "index"))
    return Night(run, results)


def insist_on_refreshing(monkeypatch, *, spare=False):
    """On a graph this small, a refresh would seldom gain."""
    monkeypatch.setattr("hybridsim_spark.index.refresh.MOST_REFRESHED", 1.0)
    monkeypatch.setattr("hybridsim_spark.index.run.SPARE_COST", math.inf if spare else -1.0)
    monkeypatch.setattr(Partial, "seconds", lambda *_: 0.0)
    monkeypatch.setattr(drift, "MOST_DRIFT", math.inf)
    monkeypatch.setattr(drift, "MOST_TURNOVER", math.inf)


def assert_same_rows(found, wanted):
    pd.testing.assert_frame_equal(found.reset_index(drop=True), wanted.reset_index(drop=True), rtol=1e-9, atol=1e-10)
