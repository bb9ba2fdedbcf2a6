"""A block of a product whose left factor is mostly zeros, as it is after ReLU and dropout.

Times a finite value, a zero changes at most the sign of a chain that is zero. The chain is then
added to +0, which hides that. So skipping zeros keeps every bit.
"""

from array import array
from collections.abc import Callable
from contextlib import AbstractContextManager

from samebits.mode.kernels.cpu.ir import Register, vector
from samebits.mode.kernels.cpu.packing import SIDE

MOST_NONZERO = 0.45  # the share up to which that gains
ROOM = 288  # elements for each row: its lists' ends, terms and factors, and then 64 for its chains
_RUN = 64  # terms at a time, whose rows of the right factor then stay in the first-level cache
# For each byte, the places of its set bits come first.
_PLACES = array("B", (n for b in range(256) for n in sorted(range(8), key=lambda n: ~b >> n & 1)))
PLACES = _PLACES.buffer_info()[0]

Place = Callable[[Register, Register], Register]


def emit_block(
    line: str,
    offsets: list[int],
    factors: tuple[Place, Place],
    sizes: tuple[Register, Register, Register],
    memory: tuple[Register, Register],
    finish: Callable[[Register, Register, list[Register]], None],
    otherwise: Callable[[], None],
) -> None:
    """Hands `finish` each row, column and chains, or else leaves it all to `otherwise`.

    A row has a chain for each of the right factor's vectors, which lie at `offsets` from its first.
    `sizes` are the height, terms and width. `memory` is `ROOM` for each row, and `PLACES`.
    """
    (left, right), (height, count, width), (room, places) = factors, sizes, memory
    code, kind = height.code, height.code.zero(line)
    element, square = kind.element, vector(SIDE, kind.element)

    # One list after another, in the order of their use: a run of each row, and then the next run.
    ends, terms, factors_kept, chains_kept = (
        room.at(element, height * n) for n in (0, 16, 96, 224)
    )
    runs, total = (count + (_RUN - 1)) // _RUN, code.variable(code.integer(0))
    ends.store(code.integer(0))
    with code.loop(0, runs) as run, code.loop(0, height) as row:
        with code.loop(run * _RUN, count.at_most(run * _RUN + _RUN), SIDE) as term:
            values = left(row, term).load(square)
            is_kept = code.let(values.with_element("i1"), f"fcmp une {values}, zeroinitializer")
            byte = _bits(is_kept & (code.numbers("i64", range(SIDE)) < count - term))
            found = places.at("i64", byte).load() + term * 0x0101010101010101
            terms.at("i8", total.load()).store(found)
            total.store(total.load() + code.call("i64", "ctpop", byte))
        ends.at("i64", run * height + row + 1).store(total.load())

    def listed(run: Register, row: Register) -> AbstractContextManager[Register]:
        return code.loop(*(ends.at("i64", run * height + row + k).load() for k in (0, 1)))

    def term_at(n: Register) -> Register:
        return terms.at("i8", n).load("i8").convert("zext", "i64")

    def multiply() -> None:
        with code.loop(0, runs) as run, code.loop(0, height) as row, listed(run, row) as n:
            factors_kept.at(element, n).store(left(row, term_at(n)).load(element))
        with (
            code.loop(0, width, len(offsets) * kind.width) as column,
            code.loop(0, runs) as run,
            code.loop(0, height) as row,
        ):
            homes = [chains_kept.at(line, row * len(offsets) + k) for k in range(len(offsets))]
            chains = [code.variable(kind) for _ in offsets]
            with code.when(code.integer(0) < run):
                for home, chain in zip(homes, chains, strict=True):
                    chain.store(home.load(line))
            with listed(run, row) as n:
                factor = factors_kept.at(element, n).load(element).splat(kind.width)
                first = right(term_at(n), column)
                for offset, chain in zip(offsets, chains, strict=True):
                    values = first.at(element, offset).load(line)
                    chain.store(code.call(line, "fma", factor, values, chain.load(line)))
            found = [chain.load(line) for chain in chains]
            with code.when(run + 1 < runs):
                for home, chain in zip(homes, found, strict=True):
                    home.store(chain)
            with code.when((run + 1).equals(runs)):
                finish(row, column, found)

    gains = code.variable(total.load() * 100 < height * count * round(100 * MOST_NONZERO))
    with code.when(gains.load("i1")):
        gains.store(_is_finite(right, element, count, width))
    code.branch(gains.load("i1"), multiply, otherwise)


def _bits(flags: Register) -> Register:
    return flags.code.let(f"i{SIDE}", f"bitcast {flags} to i{SIDE}").convert("zext", "i64")


def _is_finite(at: Place, element: str, height: Register, width: Register) -> Register:
    """Test whether a whole block is finite: such a value less itself has no bit set."""
    code, whole = height.code, "i32" if element == "float" else "i64"
    found = code.variable(code.zero(vector(SIDE, whole)))
    with code.loop(0, width, SIDE) as column, code.loop(0, height) as row:
        x = at(row, column).load(vector(SIDE, element))
        bits = code.let(x.type, f"fsub {x}, {x.name}").convert("bitcast", whole)
        found.store(found.load(bits.type) | bits)
    return _bits(found.load(vector(SIDE, whole)).equals(0)).equals(2**SIDE - 1)
