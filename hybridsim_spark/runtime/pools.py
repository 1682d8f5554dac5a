"""Standard pools of threads and of processes, set up so that a task has one core and can be stopped."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import loky
from threadpoolctl import ThreadpoolController

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
IDLE_SECONDS = 60  # after which a worker process ends, as it must if its parent was killed


class Threads(ThreadPoolExecutor):
    """The kernels, NumPy and Arrow all release the global lock, so threads serve nearly every stage."""

    def __init__(self, count: int) -> None:
        super().__init__(count, "hybridsim")
        self._lock = threading.Lock()
        self._busy: set[int] = set()
        self._stopped = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return super().submit(self._stoppable, function, *arguments)

    def stop(self) -> None:
        """Raise an exception in each running task at its next line of Python, as Ctrl-C does in the main thread."""
        with self._lock:
            for thread in () if self._stopped else self._busy:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
            self._stopped = True
        self.shutdown(cancel_futures=True)

    def _stoppable(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._stopped:
                raise CancelledError
            self._busy.add(threading.get_ident())
        try:
            return function(*arguments)
        finally:
            with self._lock:
                self._busy.remove(threading.get_ident())


class Processes(loky.ProcessPoolExecutor):
    """Unlike the standard library's, loky's workers do not run the user's script again, and take any function."""

    def __init__(self, count: int) -> None:
        ignored = signal.SIGINT, signal.SIG_IGN  # Ctrl-C is the parent's to handle
        super().__init__(count, timeout=IDLE_SECONDS, initializer=signal.signal, initargs=ignored, env=ONE_THREAD)

    def stop(self) -> None:
        self.shutdown(kill_workers=True)


class _SingleThreadedBlas:
    """BLAS's own threads would crowd the cores, and add up a product in another order than on Spark.

    Their number is one setting for the whole process, so it is restored when the last running stage has ended.
    """

    def __init__(self) -> None:
        self._lock, self._stages, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._stages += 1
            self._undo.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._stages -= 1
            if not self._stages:
                self._undo.close()


@cache
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small stage, so that is done again only after an import."""
    return ThreadpoolController()


single_threaded_blas = _SingleThreadedBlas()
