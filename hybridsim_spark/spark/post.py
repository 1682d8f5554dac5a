"""Sending arrays between numbered tasks through Spark's shuffle.

A *letter* is a Python object with a kind and the number of the task that it is for. *Mail* is a
DataFrame of letters. A delivery shuffles mail to its tasks and calls a handler for each, which sends
letters of its own. A task gets its letters in the order of their senders, so a handler that is
deterministic gives the same result on any cluster, and after any retry.
"""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, groupby
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hybridsim_spark.arrays import offsets
from hybridsim_spark.spark.stages import Stages

# Spark 3.5 puts 10,000 rows in a batch whatever their size, so letters travel in small fragments.
FRAGMENT = 16 * 1024
BATCH = 4 * 2**20
SCHEMA = "kind string, task long, sender long, serial long, final boolean, fragment binary"


class Letter(NamedTuple):
    kind: str
    task: int
    body: Any


Handler = Callable[..., Iterable[Any]]


@dataclass(frozen=True)
class Mail:
    frames: tuple[DataFrame, ...] = ()

    def __add__(self, other: "Mail") -> "Mail":
        return Mail(self.frames + other.frames)

    def only(self, kind: str) -> "Mail":
        return Mail(tuple(frame.where(F.col("kind") == kind) for frame in self.frames))

    def only_task(self, task: int) -> "Mail":
        return Mail(tuple(frame.where(F.col("task") == task) for frame in self.frames))

    def spread(self, grid: Sequence[int], axis: int) -> "Mail":
        """Address a grid of tasks: a letter for i goes to each task whose coordinate on `axis` is i."""
        inner = prod(grid[axis + 1 :])
        copy = F.explode(F.expr(f"sequence(0L, {prod(grid) // grid[axis] - 1}L)"))
        task = F.expr(f"(copy div {inner} * {grid[axis]} + task) * {inner} + copy % {inner}")
        copies = (frame.withColumn("copy", copy) for frame in self.frames)
        return Mail(tuple(frame.withColumn("task", task).drop("copy") for frame in copies))

    def to_all(self, tasks: int) -> "Mail":
        """Send every letter to every task."""
        return Mail(tuple(frame.withColumn("task", F.lit(0).cast("long")) for frame in self.frames)).spread(
            (1, tasks), 0
        )


class Post:
    """Runs deliveries. Nothing is computed until mail is kept or collected."""

    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self._most_partitions = int(stages.spark.conf.get("spark.sql.shuffle.partitions") or 200)

    def scan(self, frame: DataFrame, sort: Callable[[pa.RecordBatch], Iterable[Letter]]) -> Mail:
        """Turn rows into mail. How rows fall into batches varies, so receivers must order what they get."""

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            _drop_archive_finders()
            letters = (letter for batch in batches if batch.num_rows for letter in sort(batch))
            context = TaskContext.get()
            return _seal(letters, context.partitionId() if context else 0)

        return Mail((frame.mapInArrow(run, SCHEMA),))

    def deliver(self, handler: Handler, tasks: int, *inputs: Mail) -> Mail:
        """Call `handler(task, *bodies)` for each task that has mail, and return the letters that it yields.

        The bodies of each input come as a list, but those of the last as a stream, for any volume.
        """
        return Mail((self.tabulate(lambda task, *bodies: _seal(handler(task, *bodies), task), SCHEMA, tasks, *inputs),))

    def tabulate(self, handler: Handler, schema: str, tasks: int, *inputs: Mail) -> DataFrame:
        """Like `deliver`, for a handler that yields Arrow batches of `schema`."""
        owners = [position for position, mail in enumerate(inputs) for _ in mail.frames]
        last = len(inputs) - 1

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            _drop_archive_finders()
            for task, letters in groupby(_unseal(batches), itemgetter(0)):
                listed: list[list[Any]] = [[] for _ in range(last)]
                stream: Iterator[Any] = iter(())
                for _, slot, body in letters:
                    if owners[slot] == last:
                        stream = chain([body], map(itemgetter(2), letters))  # noqa: B031
                        break
                    listed[owners[slot]].append(body)
                yield from handler(task, *listed, stream)

        frames = (frame for mail in inputs for frame in mail.frames)
        rows = reduce(
            lambda first, second: first.unionAll(second),
            (_slotted(frame, slot) for slot, frame in enumerate(frames)),
        )
        partitions = min(tasks, self._most_partitions)
        keys = ",".join(map(str, _partition_keys(partitions)))
        placed = rows.repartition(partitions, F.expr(f"array({keys})[cast(task % {partitions} as int)]"))
        return placed.sortWithinPartitions("task", "slot", "sender", "serial").mapInArrow(run, schema)

    def keep(self, mail: Mail, *, iterative: bool = False) -> Mail:
        return Mail(tuple(self.stages.keep(frame, iterative=iterative) for frame in mail.frames))

    def collect(self, mail: Mail) -> list[Any]:
        """Bring the bodies to the driver. For tallies and samples only."""
        bodies = []
        for frame in mail.frames:
            rows = sorted(frame.collect(), key=itemgetter("task", "sender", "serial"))
            bodies += [body for _, _, body in _join((row.task, 0, row.final, row.fragment) for row in rows)]
        return bodies


def _drop_archive_finders() -> None:
    """Spark invalidates the import caches before each task, and before Python 3.13 every finder then rereads its zip.

    That takes longer than a small task. An import makes a new finder when it needs one.
    """
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):
            del sys.path_importer_cache[path]


def _slotted(frame: DataFrame, slot: int) -> DataFrame:
    return frame.selectExpr("task", f"{slot} as slot", "sender", "serial", "final", "fragment")


def _seal(letters: Iterable[Letter], sender: int) -> Iterator[pa.RecordBatch]:
    pending: list[tuple[str, int, bool, memoryview]] = []
    size = serial = 0
    for kind, task, body in letters:
        data = memoryview(pickle.dumps(body, protocol=5))
        for start in range(0, len(data), FRAGMENT):
            fragment = data[start : start + FRAGMENT]
            pending.append((kind, int(task), start + FRAGMENT >= len(data), fragment))
            size += len(fragment)
            if size >= BATCH:
                yield _batch(pending, sender, serial)
                pending, size, serial = [], 0, serial + len(pending)
    if pending:
        yield _batch(pending, sender, serial)


def _batch(pending: list[tuple[str, int, bool, memoryview]], sender: int, serial: int) -> pa.RecordBatch:
    kinds, tasks, finals, fragments = zip(*pending, strict=True)
    bounds = offsets(np.array([len(fragment) for fragment in fragments])).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(b"".join(fragments))]
    return pa.RecordBatch.from_pydict(
        {
            "kind": pa.array(kinds, pa.string()),
            "task": pa.array(tasks, pa.int64()),
            "sender": np.full(len(pending), sender, np.int64),
            "serial": serial + np.arange(len(pending), dtype=np.int64),
            "final": pa.array(finals, pa.bool_()),
            "fragment": pa.Array.from_buffers(pa.binary(), len(pending), buffers),
        }
    )


def _unseal(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, Any]]:
    names = ("task", "slot", "final", "fragment")
    return _join(row for batch in batches for row in zip(*(batch[name].to_pylist() for name in names), strict=True))


def _join(fragments: Iterable[tuple[int, int, bool, bytes]]) -> Iterator[tuple[int, int, Any]]:
    data = bytearray()
    for task, slot, final, fragment in fragments:
        data += fragment
        if final:
            body, data = pickle.loads(data), bytearray()
            yield task, slot, body


@cache
def _partition_keys(partitions: int) -> list[int]:
    """For each partition, find an integer that Spark's hash (Murmur3, seed 42) sends to it.

    Hashing the task numbers themselves would put some tasks together and leave other cores idle.
    """

    def rotate(values: Any, bits: int) -> Any:
        return (values << np.uint32(bits)) | (values >> np.uint32(32 - bits))

    hashed = rotate(np.arange(32 * partitions, dtype=np.uint32) * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    hashed = (rotate(hashed ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashed = (hashed ^ (hashed >> np.uint32(shift))) * np.uint32(factor)
    keys = np.zeros(partitions, int)
    keys[hashed.view(np.int32) % partitions] = np.arange(len(hashed))
    return keys.tolist()
