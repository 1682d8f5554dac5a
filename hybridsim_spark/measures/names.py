"""The table of measures, and making one from its name and options."""

from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any

from hybridsim_spark.core.errors import InputError, suggest
from hybridsim_spark.measures import alignment, custom, learned, lsa, network, records, sequences, stored, vectors
from hybridsim_spark.measures.base import Measure
from hybridsim_spark.measures.custom import name_of

MEASURES: Mapping[str, type[Measure]] = {
    "jaccard": vectors.Jaccard,
    "tanimoto": vectors.Tanimoto,
    "cosine": vectors.Cosine,
    "tfidf": vectors.TfIdf,
    "lsa": lsa.Lsa,
    "euclidean": vectors.Euclidean,
    "manhattan": vectors.Manhattan,
    "chebyshev": vectors.Chebyshev,
    "minkowski": vectors.Minkowski,
    "matching": records.Matching,
    "iof": records.Iof,
    "goodall": records.Goodall,
    "mixed": records.Mixed,
    "dtw": sequences.Dtw,
    "edit": sequences.Edit,
    "lcs": sequences.Lcs,
    "alignment": alignment.Alignment,
    "shared_neighbors": network.SharedNeighbors,
    "shared_users": network.SharedUsers,
    "shortest_path": network.ShortestPath,
    "pagerank": network.PageRank,
    "learned": learned.Learned,
    "precomputed": stored.Precomputed,
    "package.module:name": custom.Custom,
}


def options_of(kind: type[Measure]) -> dict[str, Field[Any]]:
    return {spec.name: spec for spec in fields(kind) if spec.metadata["help"]}


def kind_of(measure: Any) -> type[Measure]:
    if not isinstance(measure, str) or ":" in measure:
        return custom.Custom
    if measure.lower() not in MEASURES:
        raise InputError(
            f'There is no measure "{measure}".{suggest(measure, MEASURES)} The measures: {", ".join(MEASURES)}.'
        )
    return MEASURES[measure.lower()]


def title_of(measure: Measure) -> str:
    """The name that would make this measure."""
    if isinstance(measure, custom.Custom):
        return name_of(measure.own)
    return next(name for name, kind in MEASURES.items() if kind is type(measure))


def make(named: Any, options: Mapping[str, Any]) -> Measure:
    """Take a name other than `auto`, or the user's own function or object. This needs no data."""
    kind, name = kind_of(named), name_of(named)
    known = options_of(kind)
    for option in options:
        if option not in known:
            raise InputError(
                f'{name} has no option "{option}".{suggest(option, known)} Its options: {", ".join(known)}.'
            )
    measure = kind.of({**options, "own": named} if kind is custom.Custom else options)
    if measure.as_similarity and not measure.is_distance:
        raise InputError(f"{name} is a similarity already. Drop as_similarity.")
    if measure.as_distance and measure.is_distance:
        raise InputError(f"{name} is a distance already. Drop as_distance.")
    if measure.as_distance and not measure.at_most_one:
        raise InputError(f"as_distance needs scores of at most 1. Give {name} the option normalize=true.")
    return measure
