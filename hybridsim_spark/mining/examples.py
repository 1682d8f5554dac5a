"""What lists look like: how much they repeat the same few vertices, and some examples."""

from collections.abc import Iterator, Sequence

import numpy as np

from hybridsim_spark.core.arrays import Ints, draws
from hybridsim_spark.mining.labels import Labels
from hybridsim_spark.mining.neighbours import Nearest, judged
from hybridsim_spark.mining.titles import Titles
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.selection import Selection

SOURCES = 1000  # whose lists are counted
COMMONEST = 10
EXAMPLES, EXAMPLE_NEIGHBOURS = 6, 5


def showcase(job: Job, selections: Sequence[Selection], labels: Labels | None) -> tuple[list[dict], list[dict]]:
    """Return the concentration under each selection, and examples: a `vertex`, and its `lists` under each."""
    settings = job.settings
    pieces = judged(job, job.rules, selections, _pairs, min(SOURCES, settings.sample))
    if not pieces:
        return [], []
    sources = np.concatenate([sources for sources, _ in pieces])
    tables = [
        Nearest(*map(np.concatenate, zip(*(lists[i] for _, lists in pieces), strict=True)))
        for i in range(len(selections))
    ]
    listing = np.unique(np.concatenate([table.rows for table in tables]))
    shown = np.sort(listing[np.argsort(draws(listing, settings.seed))[:EXAMPLES]])
    tops = [[np.flatnonzero(table.rows == source)[:EXAMPLE_NEIGHBOURS] for table in tables] for source in shown]
    counts = [np.unique(table.dst, return_counts=True) for table in tables]
    commonest = [listed[np.argsort(-places, kind="stable")[:1]] for listed, places in counts]

    neighbours = (table.dst[top] for row in tops for table, top in zip(tables, row, strict=True))
    named = np.unique(np.concatenate([shown, *commonest, *neighbours]))
    titles = Titles.of(job.corpus.vertices, settings.show, job.fields)
    about = job.runner.call("name the examples", _described, titles, labels, named)
    concentration = [
        {
            "table": selection.table,
            "content_weight": selection.content_weight,
            "lists": len(sources),
            "listed_vertices": len(places),
            "commonest_dst": about[first[0]] if len(first) else None,
            "commonest_share_of_lists": float(places.max(initial=0) / len(sources)),
            "ten_commonest_share_of_places": float(np.sort(places)[-COMMONEST:].sum() / max(1, places.sum())),
        }
        for selection, (_, places), first in zip(selections, counts, commonest, strict=True)
    ]
    examples = [
        {
            "vertex": about[source],
            "lists": [
                [about[table.dst[pair]] | {"score": float(table.scores[pair])} for pair in top]
                for table, top in zip(tables, row, strict=True)
            ],
        }
        for source, row in zip(shown, tops, strict=True)
    ]
    return concentration, examples


def _pairs(sources: Ints, lists: Iterator[Nearest]) -> tuple[Ints, list[Nearest]]:
    """With each pair's source in place of its row."""
    return sources, [found._replace(rows=sources[found.rows]) for found in lists]


def _described(titles: Titles, labels: Labels | None, numbers: Ints) -> dict[int, dict[str, str | None]]:
    classes = labels.values(labels.codes(numbers)).to_pylist() if labels else [None] * len(numbers)
    rows = zip(numbers.tolist(), titles.vertices.ids(numbers).to_pylist(), titles(numbers), classes, strict=True)
    return {
        number: {"id": str(id), "title": title, "label": None if label is None else str(label)}
        for number, id, title, label in rows
    }
