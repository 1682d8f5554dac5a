"""The tables that calls return, each with a report and a view for notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from hybridsim_spark.app.wording import concentration
from hybridsim_spark.core import display
from hybridsim_spark.runtime.datasets import Dataset
from hybridsim_spark.runtime.runner import Runner
from hybridsim_spark.search.audit import rounded_down

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS = 10
REMEDY = 'Go on from toPandas() or toArrow(), or for a Spark DataFrame, give engine="spark".'


class ResultTable:
    """The embedded engine's table, in memory. It has a Spark DataFrame's names for the same things."""

    def __init__(self, rows: pa.Table, report: dict[str, Any]) -> None:
        self._rows, self.report = rows, report

    @property
    def columns(self) -> list[str]:
        return self._rows.column_names

    def count(self) -> int:
        return len(self._rows)

    def toArrow(self) -> pa.Table:
        return self._rows

    def toPandas(self) -> "pd.DataFrame":
        return self._rows.to_pandas(maps_as_pydicts="strict")

    def show(self, n: int = 20, truncate: bool | int = True) -> None:
        """Print the first rows. `truncate` is the most characters of a text, or True for 20."""
        widest = 20 if truncate is True else truncate or None
        print(self._rows[:n].to_pandas().to_string(index=False, max_colwidth=widest))
        if self.count() > n:
            print(f"only showing top {n} rows")

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._rows.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"ResultTable[{', '.join(f'{field.name}: {field.type}' for field in self._rows.schema)}]"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f'The embedded engine\'s table has no "{name}". {REMEDY}')

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(f"The embedded engine's table cannot be indexed. {REMEDY}")

    def _repr_html_(self) -> str:
        rows = [list(row.values()) for row in self._rows[: SHOWN_ROWS + 1].to_pylist()]
        return _html(self.columns, rows, self.report)


def computed(runner: Runner, table: Dataset, report: dict[str, Any]) -> Any:
    """Compute a table now, while the job's files are there. `report` may be added to later."""
    with runner.step("result"):
        found = runner.collect(table)
    report["engine"] = runner.engine
    if isinstance(found, pa.Table):
        return ResultTable(found, report)
    # Set on the instance, as DataFrame's class differs between Spark 3.5, Spark 4 and Connect. The view holds another
    # DataFrame, so that no cycle delays the freeing of this one's rows.
    head = found.limit(SHOWN_ROWS + 1)
    vars(found).update(report=report, _repr_html_=lambda: _html(head.columns, head.collect(), report))
    return found


def _html(header: list[str], rows: Sequence[Sequence[Any]], report: dict[str, Any]) -> str:
    lines = []
    if len(rows) > SHOWN_ROWS:
        lines.append(f"The first {SHOWN_ROWS} " + (f"of {report['rows']:,} rows." if "rows" in report else "rows."))
    if report.get("recall") is not None:
        lines.append(f"The measured recall is {rounded_down(report['recall'])}.")
    if "concentration" in report:
        lines += concentration(**report["concentration"])
    return display.table(header, rows[:SHOWN_ROWS]) + "".join(display.paragraph(line.strip()) for line in lines)
