"""What lets a job that died go on where it stopped.

The driver's code depends only on the inputs and the settings, so a second try meets the same stages in the same order.
Beside the stored tables, the driver keeps a numbered log of each finished stage's results, and of the parts that it
drops. The next try replays that. Within the stage that was cut short, each long task has left a record of its own.
"""

import hashlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from hybridsim_spark.core.arrow import Batches, enlarged
from hybridsim_spark.core.errors import RunError
from hybridsim_spark.runtime.locations import Location
from hybridsim_spark.runtime.records import NotPlainError, as_record, from_record
from hybridsim_spark.runtime.schemas import conformed
from hybridsim_spark.runtime.stages import Stage, keyed
from hybridsim_spark.runtime.storage import Part, current_store, parts_in

log = logging.getLogger(__name__)

R = TypeVar("R")

LONG_TASK_SECONDS = 0.25  # a shorter task is as quickly done again
KEPT_BYTES = 32 * 2**20  # of a shuffle's rows, in one part


class _Entry(NamedTuple):
    identity: str
    key: str  # of the stage
    results: bytes  # a record of its own, which is read once the classes in it have been imported
    written: set[Part]
    dropped: set[Part]


@dataclass
class Checkpoints:
    """The log of one job. `identity` stands for its inputs, its settings and the code."""

    folder: Location
    identity: str
    restored: int = 0  # stages
    _results: dict[str, bytes] = field(default_factory=dict)
    _gone: set[Part] = field(default_factory=set)  # that an earlier try has dropped, and this one has not yet
    _entries: int = 0
    _closed: bool = False
    _met: Counter[tuple[str, str]] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def load(self) -> set[Part]:
        """Take in the log, up to any entry that is missing, damaged or another job's. Return the parts it needs."""
        live: set[Part] = set()
        for number in count():
            entry = _read(self._entry(number))
            if not isinstance(entry, _Entry) or entry.identity != self.identity:
                break
            self._results[entry.key] = entry.results
            live |= entry.written
            self._gone |= entry.dropped
            self._entries += 1
        return live - self._gone

    def keyed(self, stage: Stage) -> Stage:
        return replace(stage, key=self._key(stage.name, _shape(stage)))

    def finish(self, stage: Stage, run: Callable[[Stage], list[Any]]) -> list[Any]:
        """Return a keyed stage's recorded results, or run it and record them."""
        if stage.key in self._results:
            self.restored += 1
            return from_record(self._results.pop(stage.key))
        if not self._gone.isdisjoint(stage.parts):
            raise RunError("What an earlier try left does not fit this one, and is now removed. Run the command again.")
        if isinstance(stage.items, Sequence) and len(stage.items) > 1:  # a dataset's partitions may vary
            stage = replace(stage, calling=partial(recorded, stage.key))
        self._record(stage.key, results := run(stage))
        return results

    def first_answer(self, question: str, answer: R) -> R:
        """For what the driver learns of its surroundings, which may differ from try to try."""
        if (key := self._key(question)) in self._results:
            return from_record(self._results.pop(key))
        self._record(key, answer)
        return answer

    def drop(self, parts: set[Part]) -> None:
        """Call it before they are deleted."""
        if new := parts - self._gone:
            self._append(_Entry(self.identity, "", b"", set(), new))
        with self._lock:
            self._gone = self._gone - parts

    def _key(self, name: str, shape: Any = ()) -> str:
        """It is the same in every try. The driver's threads interleave freely, so each counts for itself."""
        met = threading.current_thread().name, name
        self._met[met] += 1
        return hashlib.sha256(repr((self.identity, met, self._met[met], shape)).encode()).hexdigest()[:32]

    def _record(self, key: str, results: Any) -> None:
        try:
            self._append(_Entry(self.identity, key, as_record(results), parts_in(results), set()))
        except NotPlainError as kind:
            log.info("This run cannot be resumed, as a result holds %s.", kind)
            self._closed = True
            self._entry(0).delete()

    def _append(self, entry: _Entry) -> None:
        with self._lock:
            if not self._closed:
                self._entry(self._entries).write(as_record(entry))
                self._entries += 1

    def _entry(self, number: int) -> Location:
        return self.folder / f"{number:06}.log"


def _shape(stage: Stage) -> Any:
    """How a stage is cut, and what it reads. A try that differs in these takes nothing from another."""
    items = stage.items if isinstance(stage.items, Sequence) else ()
    blocks = [item if isinstance(item, range) else None for item in items]
    return blocks, sorted(part.name for part in stage.parts), [_shape(shuffle.stage) for shuffle in stage.rows]


# These run in tasks. What the tasks of a stage leave lies in a subfolder that is named by its key.


def finished(key: str, number: int) -> list[Any]:
    """A list of the task's result, if it has left one whose parts are whole, and else an empty one."""
    match _read(current_store() / key / str(number)):
        case (task, result) if task == (key, number) and all(part.is_intact() for part in parts_in(result)):
            return [result]
    return []


def recorded(key: str, number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a task's function, unless an earlier try has."""
    for result in finished(key, number):
        return result
    start, result = time.perf_counter(), function(*arguments)
    if time.perf_counter() - start > LONG_TASK_SECONDS:
        with suppress(NotPlainError):
            _leave(key, number, result)
    return result


def recorded_rows(schema: pa.Schema, key: str, number: int, function: Callable[..., Batches], *given: Any) -> Batches:
    """Likewise for a task of a shuffle, whose rows are stored on their way."""
    for earlier in finished(key, number):
        yield from replayed(earlier)
        return
    parts = []
    for batch in enlarged((conformed(batch, keyed(schema)) for batch in function(*given)), KEPT_BYTES):
        parts.append(Part.write(batch, key))
        parts[-1].forget()
        yield batch
    _leave(key, number, parts)


def replayed(parts: Sequence[Part]) -> Batches:
    for part in parts:
        yield part.read()
        part.forget()


def _leave(key: str, number: int, result: Any) -> None:
    (current_store() / key / str(number)).write(as_record(((key, number), result)))


def _read(file: Location) -> Any:
    try:
        return from_record(file.read())
    except (FileNotFoundError, NotPlainError):
        return None
