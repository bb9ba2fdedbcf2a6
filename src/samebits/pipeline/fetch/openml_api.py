"""Ask OpenML to describe a dataset.

The openml client reads the reply, but does not make the request: it sets no timeout, keeps global
settings, and trusts its cache.
"""

import os
from dataclasses import dataclass
from typing import Any
from xml.parsers.expat import ExpatError

import xmltodict

from samebits.pipeline.fetch import download
from samebits.pipeline.fetch.download import TransientError, UnavailableError

_LONGEST_REPLY = 10**7  # bytes
_DATABASE_BUSY, _NO_ACCESS = "107", "112"  # OpenML's error codes


class PrivateError(UnavailableError):
    """OpenML shows this dataset to its owner alone."""


@dataclass(frozen=True)
class Description:
    url: str
    md5: str
    targets: list[str]  # an entry here or in `left_out` may be several names, joined by commas
    left_out: list[str]  # the id column and those marked as ignored
    licence: str | None
    citation: str | None


def chosen_server() -> str | None:
    return os.environ.get("SAMEBITS_OPENML_URL") or None


def server_url() -> str:
    server = (chosen_server() or "https://www.openml.org").rstrip("/")
    return server if server.endswith("/xml") else f"{server}/api/v1/xml"


def fetch_description(dataset_id: int) -> Description:
    if download.is_offline():
        raise UnavailableError("not asked, as SAMEBITS_OFFLINE is set")
    url = f"{server_url()}/data/{dataset_id}"
    return download.with_retries(url, lambda: _request_description(url))


def _request_description(url: str) -> Description:
    with download.open_url(url, {}) as reply:
        body = reply.raw.read(_LONGEST_REPLY, decode_content=True)
    try:
        content = xmltodict.parse(body)
    except (ExpatError, ValueError):
        content = {}
    if isinstance(error := content.get("oml:error"), dict):
        said = " ".join(f"OpenML says: {error.get('oml:message')}".split())
        if error.get("oml:code") == _NO_ACCESS:
            raise PrivateError(
                f"this dataset is private ({said}). Ask its owner to publish it, or download it "
                "while signed in and add the file"
            )
        is_busy = error.get("oml:code") == _DATABASE_BUSY
        raise TransientError(said) if is_busy else UnavailableError(said)
    if reply.status_code != 200:
        raise UnavailableError(download.format_status(reply))
    try:
        return _parse_description(content["oml:data_set_description"])
    except (KeyError, TypeError, ValueError):
        raise TransientError("the reply is not a whole description") from None


def _parse_description(fields: dict[str, Any]) -> Description:
    from openml.datasets.functions import _create_dataset_from_description  # a slow import

    found = _create_dataset_from_description(fields)
    left_out = [found.row_id_attribute, *(found.ignore_attribute or [])]
    if not (found.url or "").startswith("http") or not (found.md5_checksum or "").isalnum():
        raise ValueError("no file or checksum")
    return Description(
        found.url,
        found.md5_checksum,
        [name for name in [found.default_target_attribute] if name],
        [name for name in left_out if name],
        found.licence,
        found.citation,
    )
