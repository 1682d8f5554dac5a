"""The cause of a failure in one line, out of the traces of Java and Python."""

import re
import traceback

from hybridsim_spark.core.errors import InputError, RunError
from hybridsim_spark.runtime.locations import DENIED

NO_ROOM = r"No space left on device|Disk quota exceeded|QuotaExceeded|File too large|StorageFull|InsufficientStorage"
# A pattern in the trace, the kind of error that it shows, and the cause with its remedy.
CAUSES = (
    (
        NO_ROOM,
        RunError,
        "A disk is full. Free some space, or use another for the output, --work-dir and, on Spark, spark.local.dir",
    ),
    (
        r"InvalidAccessKeyId|INVALID_ACCESS_KEY_ID|SignatureDoesNotMatch|SIGNATURE_DOES_NOT_MATCH|ExpiredToken"
        r"|NoAuthWithAWS",
        InputError,
        "The store refuses the credentials. Check them, and that they have not expired",
    ),
    (
        rf"{DENIED}|Read-only file system|Not a directory|Mkdirs failed|ParentNotDirectory",
        InputError,
        "A path cannot be read or written. Check its permissions, or use another",
    ),
    (r"File name too long", InputError, "A path is too long for its file system. Shorten it"),
    (
        r"is not a valid DFS filename|Relative path in absolute URI",
        InputError,
        "This file system does not allow the path. Use one without a colon",
    ),
    (
        r"OutOfMemoryError",
        RunError,
        "Java ran out of memory. Raise spark.driver.memory or, on a cluster, spark.executor.memory, with --conf",
    ),
    (
        r"Python worker exited unexpectedly|TerminatedWorkerError|\bMemoryError|ArrayMemoryError",
        RunError,
        "A Python worker was killed or ran out of memory. Lower --task-memory, or run fewer tasks at once",
    ),
    (
        r"Py4JNetworkError|Answer from Java side is empty",
        RunError,
        "Spark's JVM has gone, most often killed for want of memory. Lower --task-memory or spark.driver.memory",
    ),
)


def explained(error: Exception) -> InputError | RunError | None:
    """None for a fault of this program, whose traceback is the best account."""
    if isinstance(error, InputError | RunError):
        return error
    trace = "".join(traceback.format_exception(error))
    for pattern, kind, cause in CAUSES:
        if found := re.search(rf"[^\n]*(?:{pattern})[^\n]*", trace):
            return kind(f"{cause} ({_message(found[0])}).")
    if causes := re.findall(r"^(?:Caused by)?: ([a-z][\w.$]+(?:Exception|Error)\b.*)", trace, re.MULTILINE):
        return RunError(f"Spark failed: {causes[-1][:500]}. --verbose shows the trace.")
    return None


def may_pass(error: BaseException) -> bool:
    """Whether a failure is one of the cluster or the network, after which the same command may simply go on."""
    if not isinstance(error, Exception) or isinstance(error, InputError | RunError):
        return False
    full = re.search(NO_ROOM, "".join(traceback.format_exception(error)))
    return not full and not isinstance(explained(error), InputError)


def _message(line: str) -> str:
    """A line of a trace, without the exceptions that wrap its message."""
    return re.sub(r"^.*(?:Exception|Error): ", "", line).strip(" .")[:300]
