"""A file's content, as named parts, and its digest. docs/formats.md lists what does not count.

A plain file is one part, and its digest is its SHA-256. So is any file that fails to parse.
"""

import base64
import hashlib
import io
import json
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from samebits.run import pickles
from samebits.run.tfevents import edited_records

_PIECE = 1 << 20
_LARGEST_KEPT = 1 << 28  # bytes
_ADDRESS = re.compile(rb" at 0x[0-9a-fA-F]{8,16}\b")
_LIBRARIES = re.compile(rb"(?<![\w.+@/-])/[\w.+@/-]{1,300}/(?:site|dist)-packages/")
_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_SQLITE = b"SQLite format 3\0"
_ATOMS = {type(None), bool, int, float, str}


class Part(NamedTuple):
    name: str  # within the file: an archive's member, a key, a tensor
    digest: str
    value: Any = None  # bytes, an array, a list or an atom, if it was asked for


@dataclass(frozen=True)
class Content:
    root: str = ""  # a check's scratch folder, which is left off every path in the file
    keeps_values: bool = False

    def digest(self, path: Path) -> str:
        parts = self.parts(path)
        if len(parts) == 1 and not parts[0].name:
            return parts[0].digest
        return "content:" + _sha256(json.dumps([part[:2] for part in parts]).encode())

    def parts(self, path: Path) -> list[Part]:
        if path.name.endswith(("-wal", "-shm")) and _is_database(Path(str(path)[:-4])):
            return [self._atom_part("", "a part of its database")]
        with _open_with_log(path) if _is_database(path) else path.open("rb") as file:
            return self._parts(file, "", path.name)

    def clean(self, data: bytes) -> bytes:
        """Remove the scratch folder, the addresses in reprs, and where libraries are installed."""
        data = data.replace(self.root.encode(), b"") if self.root else data
        data = _ADDRESS.sub(b" at 0x", data) if b" at 0x" in data else data
        return _LIBRARIES.sub(b"/site-packages/", data) if b"-packages/" in data else data

    def _parts(self, file: IO[bytes], at: str, name: str = "") -> list[Part]:
        head, name = file.read(512), name or at
        # A parser can raise anything at a file that only looks like its kind.
        with suppress(Exception):
            file.seek(0)
            if reader := self._reader(head, name):
                return list(reader(file, at))
        file.seek(0)
        pieces = iter(lambda: file.read(_PIECE) + file.readline(64 * _PIECE), b"")
        return [self._bytes_part(at, map(self.clean, pieces))]

    def _reader(self, head: bytes, name: str) -> Callable[[IO[bytes], str], Iterable[Part]] | None:
        for magic, module in _COMPRESSED.items():
            if head.startswith(magic):
                return partial(self._unpacked, import_module(module).open)
        if head[:2] in (b"x\x01", b"x^", b"x\x9c", b"x\xda"):  # joblib's default
            return partial(self._unpacked, _inflate)
        if head.startswith(b"PK\3\4"):
            return self._zip
        if head[257:262] == b"ustar":
            return self._tar
        if head.startswith(_SQLITE):
            return self._sqlite
        if "tfevents" in name:
            return lambda file, at: [self._bytes_part(at, edited_records(file, self.clean))]
        if head[4:10] == b'\0\0\0\0{"':
            return self._safetensors
        if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
            return self._pickles
        return None

    def _bytes_part(self, at: str, pieces: Iterable[bytes]) -> Part:
        found, kept = hashlib.sha256(), bytearray()
        for piece in pieces:
            found.update(piece)
            if self.keeps_values and len(kept) < _LARGEST_KEPT:
                kept += piece
        return Part(at, found.hexdigest(), bytes(kept))

    def _atom_part(self, at: str, value: Any) -> Part:
        text = self.clean(ascii(value).encode())
        return Part(at or "it", "=" + _sha256(text), value if self.keeps_values else None)

    def _member(self, stream: IO[bytes], at: str) -> list[Part]:
        with stream, tempfile.SpooledTemporaryFile(64 * _PIECE) as file:
            shutil.copyfileobj(stream, file)
            file.seek(0)
            return self._parts(file, at)

    def _unpacked(self, unpack: Any, file: IO[bytes], at: str) -> list[Part]:
        return self._member(unpack(file), _join(at, "unpacked"))

    def _tar(self, file: IO[bytes], at: str) -> Iterator[Part]:
        with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
            for member in archive:
                name = _join(at, self._member_name(member.name))
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield from self._member(stream, name)
                else:
                    yield self._atom_part(name, (member.type, member.linkname))

    def _member_name(self, name: str) -> str:
        """Clean it as an absolute path, whose first slash archives drop."""
        return self.clean(f"/{name}".encode(errors="surrogateescape"))[1:].decode("latin-1")

    def _zip(self, file: IO[bytes], at: str) -> Iterator[Part]:
        with zipfile.ZipFile(file) as archive:
            names, top = archive.namelist(), archive.namelist()[0].partition("/")[0]
            if len(set(names)) < len(names) or min(x.header_offset for x in archive.filelist):
                raise zipfile.BadZipFile("readers may not agree on its members")
            if names[0] == f"{top}/data.pkl" and f"{top}/version" in names:
                yield from self._torch(archive, top, at)
                return
            is_baselines = "_stable_baselines3_version" in names
            for name in names:
                own = _join(at, self._member_name(name))
                if is_baselines and name == "data":
                    saved = json.loads(archive.read(name), object_hook=_decode_baselines)
                    yield from self._objects(saved, own, {})
                elif not is_baselines or name != "system_info.txt":
                    yield from self._member(archive.open(name), own)

    def _torch(self, archive: zipfile.ZipFile, top: str, at: str) -> Iterator[Part]:
        unread = dict.fromkeys(archive.namelist()[1:])

        @lru_cache(1)
        def storage(key: str) -> bytes:
            unread.pop(name := f"{top}/data/{key}", None)
            return archive.read(name)

        saved = pickles.load(io.BytesIO(archive.read(f"{top}/data.pkl")), storage)
        yield from self._objects(saved, at, {})
        for name in unread:
            if (own := name.removeprefix(f"{top}/")) != ".data/serialization_id":
                yield from self._member(archive.open(name), _join(at, own))

    def _safetensors(self, file: IO[bytes], at: str) -> Iterator[Part]:
        """Yield the header, sorted since its metadata come in a random order, and the tensors."""
        text = file.read(int.from_bytes(file.read(8), "little"))
        yield self._atom_part(_join(at, "header"), json.loads(text, object_pairs_hook=sorted))
        spans = {n: x["data_offsets"] for n, x in json.loads(text).items() if n != "__metadata__"}
        for name, (start, end) in sorted(spans.items(), key=lambda span: span[1]):
            yield self._bytes_part(_join(at, name), [file.read(end - start)])
        yield self._atom_part(_join(at, "the end"), file.read())

    def _sqlite(self, file: IO[bytes], at: str) -> Iterator[Part]:
        data = bytearray(file.read())
        data[18:20] = b"\1\1"  # no write-ahead log, which memory cannot have
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(data)
            listed = database.execute("select type, name, sql from sqlite_master").fetchall()
            yield self._atom_part(_join(at, "schema"), listed)
            for name in (name for kind, name, _ in listed if kind == "table"):
                quoted = name.replace('"', '""')
                rows = database.execute(f'select * from "{quoted}"').fetchall()
                yield self._atom_part(_join(at, name), rows)

    def _pickles(self, file: IO[bytes], at: str) -> Iterator[Part]:
        found = pickles.load_all(file)
        yield self._atom_part(_join(at, "pickles"), len(found))
        for each in found:
            yield from self._objects(each, at, {})

    def _objects(self, x: Any, at: str, seen: dict[int, tuple[str, Any]]) -> Iterator[Part]:
        def inner(value: Any, key: object = "") -> Iterator[Part]:
            name = self.clean(str(key).encode(errors="backslashreplace")).decode()
            return self._objects(value, _join(at, name, "."), seen)

        kind = type(x)
        if kind in _ATOMS or (kind in (list, tuple) and _ATOMS.issuperset(map(type, x))):
            yield self._atom_part(at, x)
        elif kind in (bytes, bytearray):
            yield from self._parts(io.BytesIO(x), at or "it")
        elif kind is pickles.Storage:
            yield self._bytes_part(_join(at, x.kind), [x.read()])
        elif kind is pickles.Tensor:
            values = np.asarray(x.values(), order="C")
            header = f"{x.storage.kind} {x.shape}".encode()
            found = _sha256(header) + _sha256(values.reshape(-1).data)
            yield Part(at or "it", found, values if self.keeps_values else None)
            yield from inner(x.rest)
        elif isinstance(x, type) and issubclass(x, pickles.Inert):
            yield self._atom_part(at, ("class", x.__name__))
        elif kind in (set, frozenset):
            each = ([part[:2] for part in self._objects(item, "", dict(seen))] for item in x)
            yield self._atom_part(at, (kind.__name__, sorted(each)))
        elif kind is not tuple and id(x) in seen:
            yield self._atom_part(at, ("the same as", seen[id(x)][0]))
        elif kind in (list, tuple, dict):
            seen[id(x)] = at, x
            is_keyed = kind is dict and _ATOMS.issuperset(map(type, x))
            yield self._atom_part(at, (kind.__name__, [*x] if is_keyed else len(x)))
            for key, item in x.items() if is_keyed else enumerate(x.items() if kind is dict else x):
                yield from inner(item, key)
        elif isinstance(x, pickles.Inert):
            seen[id(x)] = at, x
            held = x.arguments, x.keywords, x.entries, x.elements, *x.states
            yield self._atom_part(at, (kind.__name__, [bool(part) for part in held]))
            for part in [*filter(None, held[:4]), *x.states]:
                yield from inner(part)
        else:
            raise TypeError(f"a pickle holds a {kind}")


def _is_database(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE
    return False


@contextmanager
def _open_with_log(database: Path) -> Iterator[IO[bytes]]:
    """Open a copy, with the changes that SQLite has yet to move into the file, or to take back."""
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{database}{ending}", f"{folder}/copy{ending}")
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{folder}/copy")) as copy:
            copy.execute("pragma wal_checkpoint")
        with open(f"{folder}/copy", "rb") as file:
            yield file


def _decode_baselines(entry: dict[str, Any]) -> dict[str, Any]:
    """Decode an object that Stable-Baselines3 has pickled into its JSON."""
    if ":serialized:" in entry:
        entry[":serialized:"] = base64.b64decode(entry[":serialized:"])
    return entry


def _inflate(file: IO[bytes]) -> IO[bytes]:
    stream = zlib.decompressobj()
    data = stream.decompress(file.read())
    if stream.unused_data or not stream.eof:
        raise zlib.error("it is not one whole stream")
    return io.BytesIO(data)


def _join(at: str, name: str, mark: str = "/") -> str:
    return mark.join(filter(None, (at, name)))


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()
