"""Ask OpenML to describe a dataset.

The openml client sets no timeout, keeps global settings and trusts its cache. So it runs in a
child process, on an empty cache, and is killed at a deadline.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from samebits.fetch.download import (
    ATTEMPTS,
    UnavailableError,
    backoff,
    connection_problem,
    is_offline,
    timeout_seconds,
)

_START_UP_SECONDS = 20


@dataclass(frozen=True)
class Description:
    url: str
    md5: str
    target: str | None
    left_out: list[str]  # the id column and those marked as ignored
    licence: str | None
    citation: str | None


def chosen_server() -> str | None:
    return os.environ.get("SAMEBITS_OPENML_URL") or None


def server_url() -> str:
    server = (chosen_server() or "https://www.openml.org").rstrip("/")
    return server if server.endswith("/xml") else f"{server}/api/v1/xml"


def describe(dataset_id: int) -> Description:
    if is_offline():
        raise UnavailableError("not asked, as SAMEBITS_OFFLINE is set")
    with tempfile.TemporaryDirectory() as scratch:
        homes = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "OPENML_CACHE_DIR"), scratch)
        path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__, str(dataset_id)],
                env=os.environ | homes | {"PYTHONPATH": os.pathsep.join(path)},
                capture_output=True,
                text=True,
                timeout=_START_UP_SECONDS + 2 * timeout_seconds(),
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError("no answer in time") from None
    if child.returncode:
        raise UnavailableError(
            (child.stderr.strip() or "the openml client failed").splitlines()[-1]
        )
    return Description(**json.loads(child.stdout.splitlines()[-1]))


def _ask(dataset_id: int) -> Description:
    import openml

    openml.config.server = server_url()
    openml.config.set_retry_policy("human", 1)
    found = openml.datasets.get_dataset(
        dataset_id,
        download_data=False,
        download_qualities=False,
        download_features_meta_data=False,
        force_refresh_cache=True,
    )
    left_out = [found.row_id_attribute, *(found.ignore_attribute or [])]
    if not (found.url or "").startswith("http") or not (found.md5_checksum or "").isalnum():
        raise ValueError("no file or checksum")
    return Description(
        found.url,
        found.md5_checksum,
        found.default_target_attribute,
        [name for name in left_out if name],
        found.licence,
        found.citation,
    )


def _main(dataset_id: int) -> None:
    import openml
    import requests

    replies: list[requests.Response] = []
    send, silence = requests.Session.send, timeout_seconds()

    def timed_send(self: requests.Session, request: object, **options: object) -> requests.Response:
        """The client passes no timeout, and hides the reply's status from its caller."""
        options["timeout"] = (min(4, silence), silence)
        replies.append(send(self, request, **options))  # type: ignore[arg-type]
        return replies[-1]

    requests.Session.send = timed_send  # type: ignore[method-assign]
    for failures in range(ATTEMPTS):
        replies.clear()
        try:
            print(json.dumps(asdict(_ask(dataset_id))))
            return
        except openml.exceptions.OpenMLServerException as error:
            sys.exit(" ".join(f"OpenML says: {error.message}".split()))
        except requests.ReadTimeout:
            sys.exit(f"no data for {silence:g} s")
        except requests.ConnectionError as error:
            sys.exit(connection_problem(error))
        except Exception:  # an HTML error page raises KeyError, among others
            status = replies[-1].status_code if replies else 200
        asked = replies[-1].headers.get("Retry-After", "") if replies else ""
        wait = max(float(asked) if asked.isdecimal() else 0, backoff(failures))
        if 400 <= status < 429 or wait > max(silence, 2) or failures == ATTEMPTS - 1:
            sys.exit("the reply is not a whole description" if status == 200 else f"HTTP {status}")
        time.sleep(wait)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
