"""Why a Delta table cannot be read."""

import re

from hybridsim_spark.core.errors import InputError

# As deltalake words what it lacks.
UNSUPPORTED = re.compile(r"unsupported|not (yet )?supported|catalog.?(managed|owned)", re.IGNORECASE)
FEATURES = re.compile(r"features required: \[(.+?)\]|Feature '(.+?)'")


def unreadable(title: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0]
    if not UNSUPPORTED.search(cause):
        return InputError(f"{title} cannot be read as a Delta table ({cause}). Check that its log and files are whole.")
    named = FEATURES.search(cause)
    feature = f"the Delta feature {named[1] or named[2]}" if named else f"a Delta feature ({cause})"
    return InputError(
        f"{title} uses {feature}, which the deltalake library cannot read. "
        "Run on a Spark that has Delta Lake's connector in spark.sql.extensions, or export the table to Parquet."
    )
