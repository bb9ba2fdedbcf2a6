"""Edit the texts in TensorBoard's event files: protocol buffers, each with a length and a CRC."""

from collections.abc import Callable, Iterator
from typing import IO

Edit = Callable[[bytes], bytes]
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def edited_records(file: IO[bytes], edit: Edit) -> Iterator[bytes]:
    """Yield the records, as they would be had their texts been written as `edit` leaves them."""
    while header := file.read(12):
        data, end = file.read(int.from_bytes(header[:8], "little")), file.read(4)
        if edit(data) != data:
            data = _edit_message(data, edit)
            length = len(data).to_bytes(8, "little")
            header, end = length + _checksum(length), _checksum(data)
        yield header + data + end


def _edit_message(message: bytes, edit: Edit) -> bytes:
    """Edit the texts in a message. What does not parse as a message is a text."""
    fields, at = [], 0
    try:
        while (start := at) < len(message):
            key, at = _read_varint(message, at)
            if key & 7 == 2:
                size, first = _read_varint(message, at)
                value = message[first : first + size]
                value = value if edit(value) == value else _edit_message(value, edit)
                fields.append(message[start:at] + _varint(len(value)) + value)
                at = first + size
            else:
                at = at + _FIXED_SIZES[key & 7] if key & 7 else _read_varint(message, at)[1]
                fields.append(message[start:at])
    except LookupError:
        return edit(message)
    found = b"".join(fields)
    return found if at == len(message) and edit(found) == found else edit(message)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    end = next((n for n in range(at, at + 10) if data[n] < 128), len(data)) + 1
    return sum((data[n] & 127) << 7 * (n - at) for n in range(at, end)), end


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
