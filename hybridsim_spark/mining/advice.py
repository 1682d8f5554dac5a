"""Which table and content weight to use, given each one's figure on a sample."""

from collections.abc import Mapping
from dataclasses import replace

from hybridsim_spark.mining.figures import Figure, errors_among
from hybridsim_spark.scoring.selection import Selection

OBJECTIVES = {
    "knn_accuracy": "nearest-neighbour accuracy",
    "precision_at_k": "precision at {k}",
    "link_auc": "link AUC",
    "link_recall_at_k": "link recall at {k}",
}

BySelection = Mapping[Selection, Figure]


def content_alone(selection: Selection) -> Selection:
    return replace(selection, table="combined", content_weight=1.0)


def best_of(figures: BySelection) -> Selection:
    """Among equals, the nearest to content alone."""
    return max(figures, key=lambda selection: (figures[selection].value, selection.content_weight))


def recommended(figures: BySelection, current: Selection) -> Selection:
    """Keep the current selection unless some beat it beyond noise.

    Of those, take the best, unless a plainer one is within noise of it: content alone, or the current weight.
    """
    better = {one: figure for one, figure in figures.items() if _beats(figures, one, current)}
    if not better:
        return current
    best = best_of(better)
    plainer = content_alone(current), replace(best, content_weight=current.content_weight)
    return next((one for one in plainer if one in better and not _beats(figures, best, one)), best)


def verdict(figures: BySelection, name: str) -> str:
    """Whether the links help."""
    best = best_of({one: figure for one, figure in figures.items() if one.content_weight < 1})
    alone = content_alone(best)
    hybrid, content = figures[best].value, figures[alone].value
    if _beats(figures, best, alone):
        finding = "The links help on this data"
    elif hybrid > content:
        finding = "Any gain from the links is within noise on this data"
    else:
        finding = "The links do not help on this data"
    return f"{finding}: the best hybrid's {name} is {hybrid:.3f}, against {content:.3f} for content alone."


def advice(figures: BySelection, name: str, current: Selection, chosen: Selection) -> str:
    flags = f"--tables {chosen.table} --content-weight {chosen.content_weight:g}"
    if chosen == current:
        return f"Keep {flags}: its {name} is {figures[chosen].value:.3f}, and nothing beats that beyond noise."
    return f"Use {flags}: its {name} is {figures[chosen].value:.3f}, and yours is {figures[current].value:.3f}."


def _beats(figures: BySelection, one: Selection, other: Selection) -> bool:
    return figures[one].beats(figures[other], errors_among(len(figures) - 1))
