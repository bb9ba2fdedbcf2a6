"""Compiled kernels, kept in the folder that all of a user's projects share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from samebits.base.cache import cache_folder
from samebits.base.storage import atomic


def load_or_compile(inputs: tuple[str, ...], build: Callable[[str], bytes]) -> tuple[str, bytes]:
    """Return a name hashed from `inputs`, and its code from the cache, or else from `build`.

    A file that is damaged, or cannot be read or written, only costs the time to build it again.
    """
    name = "kernel_" + hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    path = cache_folder() / "kernels" / name

    def sealed(code: bytes) -> bytes:
        return hashlib.sha256(name.encode() + code).digest() + code

    with suppress(OSError):
        content = path.read_bytes()
        if sealed(code := content[hashlib.sha256().digest_size :]) == content:
            return name, code
    code = build(name)
    with suppress(OSError), atomic(path, shared=True) as partial:
        partial.write_bytes(sealed(code))
    return name, code
