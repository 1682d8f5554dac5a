"""The hybrid formulas. Every score is a weighted sum of four terms."""

from typing import Any, NamedTuple

from hybridsim_spark.core.settings import Table


class Blend(NamedTuple):
    """The weights of content(v, w), neighbor(v, w), neighbor(w, v) and surroundings(v, w) in a score."""

    content: float = 0.0
    forward: float = 0.0
    backward: float = 0.0  # 0, or the same as `forward`
    surroundings: float = 0.0

    @classmethod
    def of(cls, table: Table, content_weight: float) -> "Blend":
        rest = 1 - content_weight
        return {
            "content": cls(content=1.0),
            "neighbor": cls(forward=1.0),
            "contextual": cls(forward=0.5, backward=0.5),
            "combined": cls(content_weight, rest / 2, rest / 2),
            "profile": cls(content_weight, surroundings=rest),
        }[table]

    @property
    def symmetric(self) -> bool:
        return self.forward == self.backward

    def __call__(self, terms: Any) -> Any:
        """Score anything that has the four terms as attributes, of which only those with a weight are read."""
        total = self.content * terms.content
        if self.forward:
            # The halves are added first, so that a symmetric score is the same from either end.
            total = total + self.forward * (terms.forward + terms.backward if self.backward else terms.forward)
        return total + self.surroundings * terms.surroundings if self.surroundings else total
