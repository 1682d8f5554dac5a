"""The tables that calls return: plain Spark DataFrames, with a report and a view for notebooks."""

from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from hybridsim_spark.cli.summaries import concentration
from hybridsim_spark.core import display
from hybridsim_spark.search.audit import rounded_down

SHOWN_ROWS = 10


def reported(frame: DataFrame, report: dict[str, Any]) -> DataFrame:
    """Set on the instance, as DataFrame's class differs between Spark 3.5, Spark 4 and Connect."""
    # The view holds another DataFrame, so that no cycle delays the freeing of this one's rows.
    vars(frame).update(report=report, _repr_html_=partial(_html, frame.limit(SHOWN_ROWS + 1), report))
    return frame


def _html(head: DataFrame, report: dict[str, Any]) -> str:
    rows, lines = head.collect(), []
    if len(rows) > SHOWN_ROWS:
        lines.append(f"The first {SHOWN_ROWS} " + (f"of {report['rows']:,} rows." if "rows" in report else "rows."))
    if report.get("recall") is not None:
        lines.append(f"The measured recall is {rounded_down(report['recall'])}.")
    if "concentration" in report:
        lines += concentration(**report["concentration"])
    return display.table(head.columns, rows[:SHOWN_ROWS]) + "".join(display.paragraph(line.strip()) for line in lines)
