"""Weka's ARFF, dense or sparse. Columns have the types that its header declares."""

import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.readers.binary import damage_error
from samebits.readers.encoding import detect_encoding, encoding_error
from samebits.readers.schema.cells import Cells, RawColumn
from samebits.readers.settings import ColumnType, TableSettings

SETTINGS = {"table"}
LAYOUT = {"encoding"}

_DATA_LINE = re.compile(r"^[ \t]*@data[ \t]*(%.*)?$", re.IGNORECASE | re.MULTILINE)
_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | [,{}] | %.*
    | (?:[^\s,{}%] | (?<=\d)%(?=\s*(?:[,}]|$)))+  # 5% is a value, and other % begin a comment""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-7]{3}|.)")
_KINDS: dict[str, ColumnType] = {
    **dict.fromkeys(("numeric", "real", "integer"), "number"),
    "string": "category",
    "date": "date",
    "{": "cased_category",
}
# Java's SimpleDateFormat, longest first.
_DATE_FIELDS = {
    "y{3,}|y(?!y)": "%Y",
    "yy": "%y",
    "M{4,}": "%B",
    "MMM": "%b",
    "MM?": "%m",
    "dd?": "%d",
    "D+": "%j",
    "HH?": "%H",
    "hh?": "%I",
    "mm?": "%M",
    "ss?": "%S",
    "SSS": "%f",
    "a": "%p",
    "E{4,}": "%A",
    "E+": "%a",
    "[XZ]+": "%z",
    "z+": "%Z",
}


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: ColumnType
    levels: list[str]
    format: str | None

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.float64() if self.kind == "number" else pa.string()


def cells(path: Path, settings: TableSettings) -> Cells:
    encoding = settings.encoding or detect_encoding(path)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise encoding_error(path, encoding) from None
    if not (marker := _DATA_LINE.search(text)):
        raise damage_error(path, "it has no @data line")
    header, body = text[: marker.start()].split("\n"), text[marker.end() :].encode()
    del text, marker
    attributes = _parse_header(path, header)
    size = 16 * (body.count(b"\n") + 1) * len(attributes)
    require_memory(size, path.name, "Use fewer rows or columns.")
    columns = _read_as_csv(body, attributes) or _parse_body(path, body, len(header), attributes)
    sources = [
        RawColumn(attribute.name, values, attribute.kind, attribute.format)
        for attribute, values in zip(attributes, columns, strict=True)
    ]
    return Cells(path.name, sources, layout={"encoding": encoding})


def _tokenise(line: str) -> list[str]:
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens


def _unquote(token: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        if len(code := found[1]) > 1:
            return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)

    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    text = _ESCAPE.sub(unescape, token[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _split_at_commas(tokens: list[str]) -> list[list[str]]:
    fields: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            fields.append([])
        else:
            fields[-1].append(token)
    return fields


def _parse_header(path: Path, header: list[str]) -> list[_Attribute]:
    attributes = []
    for number, line in enumerate(header, 1):
        tokens = _tokenise(line)
        if not tokens or tokens[0].lower() == "@relation":
            continue
        keyword, *words = tokens
        declared = words[1].lower().partition("[")[0] if len(words) > 1 else ""  # real[0,1]
        if declared == "relational":
            raise SamebitsError(
                f"{path.name}, line {number}: a relational attribute holds a table in each cell. "
                "Flatten it, with Weka's MultiInstanceToPropositional filter."
            )
        is_closed = declared != "{" or words[-1] == "}"
        if keyword.lower() != "@attribute" or declared not in _KINDS or not is_closed:
            raise damage_error(path, f"line {number} is not an attribute with a type")
        levels = [_unquote(word) for word in words[2:-1] if word != "," and declared == "{"]
        java = " ".join(map(_unquote, words[2:])) if declared == "date" else ""
        layout = _strptime_pattern(java) if java else "text" if declared == "string" else None
        attributes.append(_Attribute(_unquote(words[0]), _KINDS[declared], levels, layout))
    if not attributes:
        raise damage_error(path, "it declares no attributes")
    return attributes


def _strptime_pattern(java: str) -> str:
    def translate(found: re.Match[str]) -> str:
        if found[0][0] == "'":
            return found[0].strip("'").replace("%", "%%") or "'"
        known = (code for field, code in _DATE_FIELDS.items() if re.fullmatch(field, found[0]))
        return next(known, found[0])

    return re.sub(r"'[^']*'|([A-Za-z])\1*", translate, java)


def _read_as_csv(body: bytes, attributes: list[_Attribute]) -> list[pa.ChunkedArray] | None:
    """Return the columns of a body that is plain CSV, many times faster than `_parse_body`.

    None for anything else, faults included: `_parse_body` then reads it, or names the line.
    """
    if any(mark in body for mark in (b'"', b"{", b"%", b"\\", b" '", b"\t'")):
        return None
    types = {str(place): attribute.arrow_type for place, attribute in enumerate(attributes)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=1 << 24),
            pyarrow.csv.ParseOptions(quote_char="'"),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=["?"], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None
    for column, attribute in zip(table.columns, attributes, strict=True):
        if attribute.levels and set(pc.unique(column).to_pylist()) - {None, *attribute.levels}:
            return None
    return list(table.columns)


def _parse_body(
    path: Path, body: bytes, first_line: int, attributes: list[_Attribute]
) -> list[pa.ChunkedArray]:
    levels, rows = [set(attribute.levels) for attribute in attributes], []
    # What a sparse row leaves out is zero, or the first level.
    zeros = [a.levels[0] if a.levels else 0.0 if a.kind == "number" else "0" for a in attributes]
    for number, line in enumerate(body.decode().split("\n"), first_line):
        if not (tokens := _tokenise(line)):
            continue
        if "{" in tokens[1:] and tokens[-1] == "}":
            raise SamebitsError(
                f"{path.name}, line {number} ends in a row weight, and samebits weighs all rows "
                "alike. Remove the weights, or repeat rows in their place."
            )
        row: list[object] = list(zeros)
        try:
            for place, text in _parse_row(tokens, len(attributes)):
                row[place] = _parse_value(text, attributes[place], levels[place])
        except ValueError as error:
            raise damage_error(path, f"line {number}: {str(error)[:200]}") from None
        rows.append(row)
    return [
        pa.chunked_array([[row[place] for row in rows]], attribute.arrow_type)
        for place, attribute in enumerate(attributes)
    ]


def _parse_row(tokens: list[str], width: int) -> list[tuple[int, str]]:
    """Return a row's values with their places. Commas, tabs or spaces separate them."""
    words = [token for token in tokens if token != ","]
    if tokens[0] == "{":
        places, values = words[1:-1:2], words[2:-1:2]
        are_places = all(place.isdecimal() and int(place) < width for place in places)
        if tokens[-1] != "}" or len(places) != len(values) or not are_places:
            raise ValueError("a sparse row must be pairs of an attribute's number and a value")
        return [(int(p), _unquote(value)) for p, value in zip(places, values, strict=True)]
    if len(fields := _split_at_commas(tokens)) == width:
        return [(place, " ".join(map(_unquote, field))) for place, field in enumerate(fields)]
    if len(words) != width:
        raise ValueError(f"it has {len(words)} values for {width} attributes")
    return list(enumerate(map(_unquote, words)))


def _parse_value(text: str, attribute: _Attribute, levels: set[str]) -> object:
    if text in ("?", ""):
        return None
    if attribute.kind == "number":
        try:
            return float(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a number, as {attribute.name!r} must be") from None
    if levels and text not in levels:
        raise ValueError(f"{text!r} is not among the declared levels of {attribute.name!r}")
    return text
