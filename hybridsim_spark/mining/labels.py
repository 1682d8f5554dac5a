"""The label column."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hybridsim_spark.errors import InputError
from hybridsim_spark.graph import Vertices


def labels_of(vertices: Vertices, name: str) -> DataFrame:
    """Return number and label for the labelled vertices. NaN and blank text count as no label."""
    alias = vertices.alias_of(name)
    kind, label = vertices.frame.schema[alias].dataType, F.col(alias)
    if not isinstance(kind, T.AtomicType):
        raise InputError(
            f'The label column "{name}" holds {kind.simpleString()}. It must hold one value for each vertex.'
        )
    known = ~F.isnan(label) if isinstance(kind, T.FractionalType) else F.trim(label.cast("string")) != ""
    labelled = vertices.frame.where(label.isNotNull() & known).select("number", label.alias("label"))
    if labelled.isEmpty():
        raise InputError(f'No vertex has a label in "{name}". Name another column with --label.')
    return labelled
