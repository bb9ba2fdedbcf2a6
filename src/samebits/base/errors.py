"""The one error users are meant to see, and how it reaches them."""

import errno
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SamebitsError(Exception):
    """Bad input. The message gives the cause and the fix."""


class LostProcessError(SamebitsError):
    """The cause lies in another process, whose own message says more."""


class NotInstalledError(SamebitsError, ImportError):
    def __init__(self, error: ModuleNotFoundError) -> None:
        super().__init__(
            f"this needs {error.name}, which is not installed. samebits-skinny brings only what "
            "samebits.exact and samebits.digest need. For the rest, install samebits itself: "
            "`pip install .` in a clone, or `pip install git+URL`."
        )


def choices(names: Iterable[object], wanted: object = None, most: int = 30) -> str:
    """Return a sentence that lists `names`, led by the one nearest to a mistyped `wanted`."""
    texts = [str(name) for name in names]
    near = get_close_matches(str(wanted), texts[:10_000], n=1) if wanted is not None else []
    listed = ", ".join(texts[:most]) + (f", ... ({len(texts)} in all)" if len(texts) > most else "")
    return (f"Did you mean {near[0]}? " if near else "") + f"Choices: {listed or 'none'}."


@contextmanager
def report_errors() -> Iterator[None]:
    """End the process with one message, and no traceback, on a failure that is not a bug."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text on an ASCII terminal
    try:
        yield
    except SamebitsError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {NotInstalledError(error)}")
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        path = (is_full and error.filename2) or error.filename  # a copy names its source first
        where = f"{path}: " if path else ""
        sys.exit(
            f"error: {where}{error.strerror or error}. "
            "Check the path, its permissions and the free disk space, then run again."
        )
    except MemoryError:
        sys.exit("error: out of memory. Use fewer rows (decode.stride) or a smaller model.")
    except KeyboardInterrupt:
        print("\ninterrupted: run the same command to carry on", file=sys.stderr)
        sys.exit(130)
