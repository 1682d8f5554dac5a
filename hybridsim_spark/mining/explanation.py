"""Why one pair scores as it does."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hybridsim_spark.core import display
from hybridsim_spark.core.arrays import Floats, Ints
from hybridsim_spark.graph.joining import refuse_id
from hybridsim_spark.graph.vertices import Vertices
from hybridsim_spark.measures.fitting import Fitted, cells_of
from hybridsim_spark.measures.names import title_of
from hybridsim_spark.pipeline import Job
from hybridsim_spark.scoring.hybrid import Blend
from hybridsim_spark.scoring.neighborhoods import Encoded, Graph, Term
from hybridsim_spark.scoring.pairs import content_scores

LISTED = 10
WIDEST = 60  # characters of a shown value


class Neighbour(NamedTuple):
    id: Any
    content: float  # its content score with the other vertex of the pair
    share: float  # its weight in the mean


@dataclass(frozen=True)
class Half:
    """neighbor(vertex, other): the mean content score of `vertex` with the neighbours of `other`."""

    vertex: Any
    other: Any
    score: float
    neighbours: int
    closest: list[Neighbour]  # those that add most, or for a distance, the nearest


@dataclass(frozen=True)
class FieldPart:
    name: str
    measure: str
    weight: float  # its share of all weights
    score: float
    shared_terms: dict[str, float]  # the weightiest, each with its share of the field's match

    @property
    def part(self) -> float:
        """What it adds to the content score."""
        return self.weight * self.score


@dataclass(frozen=True)
class Explanation:
    content: float
    contextual: float
    combined: float
    forward: Half
    backward: Half
    fields: list[FieldPart]
    shown: dict[Any, dict[str, Any]] = field(default_factory=dict)  # the `show` columns of each id that is named

    @property
    def neighbor(self) -> float:
        return self.forward.score

    @property
    def shared_terms(self) -> dict[str, float]:
        """The weightiest, each with its share of the match. Those of several fields start with the field's name."""
        if len(self.fields) == 1:
            return self.fields[0].shared_terms
        total = sum(abs(part.part) for part in self.fields) or 1.0
        return _weightiest(
            {
                f"{part.name}: {term}": share * abs(part.part) / total
                for part in self.fields
                for term, share in part.shared_terms.items()
            }
        )

    def __str__(self) -> str:
        lines = [f"{self._named(self.forward.vertex)} and {self._named(self.forward.other)}"]
        lines += [
            f"  {name:<11}{getattr(self, name):.6f}" for name in ("content", "neighbor", "contextual", "combined")
        ]
        if self.fields[0].weight < 1:
            lines += ["", "Content by field"]
            lines += [f"  {x.score:.6f} x {x.weight:.3f} = {x.part:.6f}  {x.name} ({x.measure})" for x in self.fields]
        for half in (self.forward, self.backward):
            lines += ["", f"{half.vertex} against the neighbours of {half.other} ({half.neighbours}): {half.score:.6f}"]
            lines += [f"  {content:.6f} x {share:.3f}  {self._named(id)}" for id, content, share in half.closest]
        if self.shared_terms:
            lines += ["", "Shared terms", *(f"  {share:4.0%}  {term}" for term, share in self.shared_terms.items())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        names = ("content", "neighbor", "contextual", "combined")
        parts = [
            display.paragraph(f"{self._named(self.forward.vertex)} and {self._named(self.forward.other)}"),
            display.table(names, [[getattr(self, name) for name in names]]),
        ]
        if self.fields[0].weight < 1:
            rows = [(x.name, x.measure, x.score, x.weight, x.part) for x in self.fields]
            parts.append(display.table(["field", "measure", "score", "weight", "part"], rows))
        for half in (self.forward, self.backward):
            title = f"{half.vertex} against the neighbours of {half.other} ({half.neighbours}): {half.score:.4f}"
            closest = [(self._named(id), content, share) for id, content, share in half.closest]
            parts += [display.paragraph(title), display.table(["neighbour", "content", "share"], closest)]
        if self.shared_terms:
            parts.append(display.table(["shared term", "share"], self.shared_terms.items()))
        return "".join(parts)

    def _named(self, id: Any) -> str:
        values = [
            " ".join(str(value).split())[:WIDEST] for value in self.shown.get(id, {}).values() if value is not None
        ]
        return f"{id} ({'; '.join(values)})" if values else str(id)


def explain_pair(job: Job, first: Any, second: Any) -> Explanation:
    vertices = job.corpus.vertices
    show = vertices.names_of(job.settings.show)
    explainer = _Explainer(vertices, job.graph, job.fields, show, job.settings.content_weight)
    found = job.runner.call("explain the pair", explainer, str(first), str(second))
    return refuse_id(found, vertices, job.runner, "The pair") if isinstance(found, str) else found


@dataclass(frozen=True)
class _Explainer:
    """Each half is a mean of content scores, so those are all that is computed."""

    vertices: Vertices
    graph: Graph
    fields: tuple[Fitted, ...]
    show: tuple[str, ...]
    content_weight: float

    def __call__(self, *ids: str) -> Explanation | str:
        """Return the explanation, or the id that no vertex has."""
        pair = self.vertices.id_rule.numbers(self.vertices.order, ids)
        if pair.min() < 0:
            return ids[pair.argmin()]
        parts = [self._part(fitted, pair) for fitted in self.fields]
        (forward, near_second), (backward, near_first) = self._half(pair), self._half(pair[::-1])
        terms = Blend(sum(part.part for part in parts), forward.score, backward.score)
        contextual, combined = (Blend.of(table, self.content_weight)(terms) for table in ("contextual", "combined"))
        shown = self._shown(np.concatenate([pair, near_first, near_second])) if self.show else {}
        return Explanation(terms.content, contextual, combined, forward, backward, parts, shown)

    def _scores(self, content: Encoded, vertex: int, others: Ints) -> Floats:
        return content_scores(self.graph, content, others, np.full(len(others), vertex, np.int32))

    def _part(self, fitted: Fitted, pair: Ints) -> FieldPart:
        measure = fitted.measure
        score = float(self._scores(Encoded((Term(1.0, fitted.rows, fitted.scorer),)), pair[0], pair[1:])[0])
        cells = cells_of(self.vertices, fitted.source, pair, self.graph.edges if measure.reads_neighbors else None)
        shared = {} if measure.marks_blanks and not score else measure.shared(cells, fitted.statistics)
        total = sum(map(abs, shared.values())) or 1.0
        terms = _weightiest({term: value / total for term, value in shared.items()})
        return FieldPart(fitted.name, title_of(measure), fitted.weight, score, terms)

    def _half(self, pair: Ints) -> tuple[Half, Ints]:
        """Also return the numbers of the neighbours that it lists."""
        shares = self.graph.edges.shares(pair[1:])
        scores = self._scores(self.graph.content, pair[0], shares.indices)
        best = np.argsort(scores if self.graph.scorer.distance else -scores * shares.data, kind="stable")[:LISTED]
        columns = self.vertices.ids(shares.indices[best]).to_pylist(), scores[best].tolist(), shares.data[best].tolist()
        vertex, other = self.vertices.ids(pair).to_pylist()
        half = Half(vertex, other, float(scores @ shares.data), len(scores), list(map(Neighbour, *columns)))
        return half, shares.indices[best]

    def _shown(self, numbers: Ints) -> dict[Any, dict[str, Any]]:
        rows = pa.record_batch(self.vertices.columns(numbers, self.show), list(self.show)).to_pylist()
        return dict(zip(self.vertices.ids(numbers).to_pylist(), rows, strict=True))


def _weightiest(shares: dict[str, float]) -> dict[str, float]:
    return dict(sorted(shares.items(), key=lambda item: (-item[1], item[0]))[: 2 * LISTED])
