"""Download one URL: with timeouts, backoff and resumption, and never unpacking a .gz."""

import gzip
import logging
import os
import re
import shutil
import ssl
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from tqdm import tqdm

from samebits.base.credentials import without_credentials
from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic

log = logging.getLogger(__name__)

LARGEST_FILE = 64 * 10**9
ATTEMPTS = 4
_CONNECT_SECONDS = 4
_LONGEST_WAIT = 60
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_DROPPED = (urllib3.exceptions.ProtocolError, ConnectionResetError, ssl.SSLEOFError)

T = TypeVar("T")
Check = Callable[[Path], str | None]  # says what is wrong with a file


class UnavailableError(Exception):
    """This place cannot give the file. Another may."""


class TransientError(Exception):
    """Asking again, after `wait` seconds or more, may work."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


def is_offline() -> bool:
    return os.environ.get("SAMEBITS_OFFLINE", "").lower() not in ("", "0", "false", "no")


def timeout_seconds() -> float:
    """Return how long a server may stay silent."""
    text = os.environ.get("SAMEBITS_TIMEOUT") or "30"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise SamebitsError(f"SAMEBITS_TIMEOUT is {text!r}. Set it to a number of seconds.")
    return float(text)


def backoff(failures: int) -> float:
    return 0.25 * 2.0**failures


def download(url: str, part: Path, check: Check) -> None:
    """Complete `part` from `url` so that it passes `check`. Bytes already there are kept."""
    resumed = _size(part) > 0
    gzip_encoded = with_retries(url, lambda: _transfer(url, part), lambda: _size(part))
    problem = check(part)
    # Servers put Content-Encoding both on .gz files and on files they packed themselves.
    # Only the check can tell which, so the bytes as sent get the first try.
    if problem and gzip_encoded and _try_gunzip(part):
        problem = check(part)
    if problem:
        part.unlink()
        if not resumed:
            raise UnavailableError(problem)
        download(url, part, check)  # the fault may lie in the bytes that were kept


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def with_retries(url: str, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Repeat `attempt` on a `TransientError`. A rise in `progress` starts the count again."""
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except TransientError as error:
            failures = 1 if progress() > furthest else failures + 1
            furthest = max(furthest, progress())
            if error.wait > _LONGEST_WAIT:
                raise UnavailableError(f"{error}, and asks to wait {error.wait:.0f} s") from None
            if failures == ATTEMPTS:
                raise UnavailableError(f"{error} ({ATTEMPTS} tries)") from None
            wait = max(error.wait, backoff(failures - 1))
            log.warning("%s: %s; trying again in %.1f s", without_credentials(url), error, wait)
            time.sleep(wait)


@contextmanager
def open_url(url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
    """Yield the reply to a GET, with its body unread. Failures become this module's errors."""
    silence = timeout_seconds()
    try:
        with requests.get(
            url, headers=headers, stream=True, timeout=(min(_CONNECT_SECONDS, silence), silence)
        ) as reply:
            if reply.status_code in _TRANSIENT_STATUSES:
                raise TransientError(format_status(reply), _retry_after(reply))
            yield reply
    except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError):
        raise TransientError(f"no data for {silence:g} s") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        if _is_dropped(error):
            raise TransientError("the connection dropped") from None
        raise UnavailableError(_explain_connection_error(error)) from None


def _is_dropped(error: BaseException) -> bool:
    """Return whether the other side hung up. requests wraps that error up to three times."""
    inner = (*error.args, getattr(error, "reason", None))
    return isinstance(error, _DROPPED) or any(
        _is_dropped(cause) for cause in inner if isinstance(cause, BaseException)
    )


def format_status(reply: requests.Response) -> str:
    return f"HTTP {reply.status_code} {reply.reason}"


def _transfer(url: str, part: Path) -> bool:
    """Make one request, and return whether the body came with a gzip Content-Encoding."""
    start = _size(part)
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with open_url(url, headers) as reply:
        _save_body(reply, part, start)
        return "gzip" in reply.headers.get("Content-Encoding", "")


def _explain_connection_error(error: BaseException) -> str:
    text = str(error)
    if "timed out" in text:
        return "timed out"
    if "NameResolutionError" in text:
        return "the host's name was not found; is there a network?"
    if isinstance(error, requests.TooManyRedirects):
        return "it redirects without end"
    reason = re.search(r"\[Errno -?\d+\] ([\w ]+)", text)
    if not reason:  # the text may quote the address, with its credentials
        reason = re.search(r"\[SSL: (\w+)\]", text)
    return f"cannot connect ({reason[1] if reason else type(error).__name__})"


def _save_body(reply: requests.Response, part: Path, start: int) -> None:
    continues = reply.headers.get("Content-Range", "").startswith(f"bytes {start}-")
    if start and (reply.status_code == 416 or (reply.status_code == 206 and not continues)):
        part.unlink()
        raise TransientError("the server cannot resume")
    if reply.status_code == 412 and b"<oml:code>107<" in reply.raw.read(4096, decode_content=True):
        raise TransientError("OpenML's database is busy")
    if reply.status_code not in (200, 206):
        raise UnavailableError(format_status(reply))
    size = start if reply.status_code == 206 else 0  # 200 means that Range was ignored
    total = size + reply.raw.length_remaining if reply.raw.length_remaining else None
    name = urlsplit(reply.url).path.rsplit("/", 1)[-1][:40]
    with (
        part.open("ab" if size else "wb") as file,
        tqdm(desc=name, total=total, initial=size, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while max(size, total or 0) <= LARGEST_FILE:
            chunk = reply.raw.read1(1 << 20, decode_content=False)
            if not chunk:
                return
            size += file.write(chunk)
            bar.update(len(chunk))
    part.unlink()
    raise UnavailableError(f"larger than the limit of {LARGEST_FILE // 10**9} GB")


def _retry_after(reply: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


def _try_gunzip(part: Path) -> bool:
    try:
        with atomic(part) as unpacked, gzip.open(part) as packed, unpacked.open("wb") as file:
            shutil.copyfileobj(packed, file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    return True
