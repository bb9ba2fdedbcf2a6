"""Tables of offsets, and copies between memory that they address and a dense buffer."""

from collections.abc import Callable
from functools import partial

from samebits.mode.kernels.cpu.ir import Function, Register, vector
from samebits.mode.kernels.interface import RANK

SIDE = 8  # values move in squares of this side, which can be transposed in registers


class Group:
    """One group of a contraction's axes, which `encode_axes` has put among the arguments."""

    def __init__(self, code: Function, place: int) -> None:
        self._code = code
        self._axes = [
            [code.argument(place + 4 * axis + field) for field in range(4)] for axis in range(RANK)
        ]

    def offset(self, index: Register, operand: int) -> Register:
        found = self._code.integer(0)
        for size, *steps in self._axes:
            found, index = found + index % size * steps[operand], index // size
        return found

    def table(self, start: Register, count: Register, operand: int, room: int) -> Register:
        """The offsets of `count` indices, and then 16 copies of the last, for edges to read."""
        code = self._code
        table = code.memory("i64", room + 2 * SIDE)
        sizes, steps = [axis[0] for axis in self._axes], [axis[1 + operand] for axis in self._axes]
        rest, turns = start, []
        for size in sizes:
            turns.append(code.variable(rest % size))
            rest = rest // size
        done, lanes = code.variable(code.integer(0)), code.numbers("i64", range(SIDE))
        with code.until(done.load, count) as place:  # one run along the innermost axis
            now = [turn.load() for turn in turns]
            first = sum(map(Register.__mul__, now, steps), code.integer(0))
            length = (sizes[0] - now[0]).at_most(count - place)
            with code.loop(0, length, SIDE) as along:
                table.at("i64", place + along).store((lanes + along) * steps[0] + first)
            done.store(place + length)
            turns[0].store(code.integer(0))
            carry = code.integer(1)
            for turn, value, size in zip(turns[1:], now[1:], sizes[1:], strict=True):
                is_within = value + carry < size
                turn.store(is_within.choose(value + carry, 0))
                carry = is_within.choose(code.integer(0), 1)
        table.at("i64", count).store(table.at("i64", count - 1).load().splat(2 * SIDE))
        return table


def move(
    element: str,
    memory: Register,
    tables: tuple[Register, Register],
    counts: tuple[Register, Register],
    dense: Callable[[Register, Register], Register],
    *,
    is_store: bool = False,
) -> None:
    """Copy `memory[tables[0][i] + tables[1][j]]` to `dense(i, j)`, or back.

    In the buffer, `SIDE` values of j lie side by side, and whole squares have room.
    """
    code, line = memory.code, vector(SIDE, element)
    lanes = code.numbers("i64", range(SIDE))

    def offset(axis: int, index: Register) -> Register:
        return tables[axis].at("i64", index).load()

    def is_run(axis: int, start: Register) -> Register:
        offsets = tables[axis].at("i64", start).load(vector(SIDE, "i64"))
        is_next = offsets.equals(lanes + offset(axis, start))
        return code.let(f"i{SIDE}", f"bitcast {is_next} to i{SIDE}").equals(-1)

    def copy(kind: str, scattered: Register, packed: Register) -> None:
        source, target = (packed, scattered) if is_store else (scattered, packed)
        target.store(source.load(kind))

    def lines(top: Register, left: Register) -> None:
        start = memory.at(element, offset(1, left))
        for row in (top + n for n in range(SIDE)):
            # Past the edge a store must repeat the last row, as its offset does.
            own = row.at_most(counts[0] - 1) if is_store else row
            copy(line, start.at(element, offset(0, row)), dense(own, left))
            start.at(element, offset(0, row + SIDE)).prefetch()

    def turned(top: Register, left: Register) -> None:
        start = memory.at(element, offset(0, top))
        scattered = [start.at(element, offset(1, left + n)) for n in range(SIDE)]
        packed = [dense(top + n, left) for n in range(SIDE)]
        sources, targets = (packed, scattered) if is_store else (scattered, packed)
        for n in range(SIDE, 2 * SIDE):
            start.at(element, offset(1, left + n)).prefetch()
        values = load_transposed(sources, element)
        # Backwards, so that where an edge repeats an offset, the true column is stored last.
        for target, value in reversed(list(zip(targets, values, strict=True))):
            target.store(value)

    def singly(top: Register, left: Register) -> None:
        columns = [offset(1, left + n) for n in range(SIDE)]
        with code.loop(top, (top + SIDE).at_most(counts[0])) as row:
            start, packed = memory.at(element, offset(0, row)), dense(row, left)
            for n in reversed(range(SIDE)):
                copy(element, start.at(element, columns[n]), packed.at(element, n))

    # The inner loop follows whichever index is contiguous in memory.
    is_down = (offset(0, code.integer(1)) - offset(0, code.integer(0))).equals(1)
    with (
        code.loop(0, is_down.choose(counts[1], counts[0]), SIDE) as outer,
        code.loop(0, is_down.choose(*counts), SIDE) as inner,
    ):
        corner = is_down.choose(inner, outer), is_down.choose(outer, inner)
        code.branch(
            is_run(1, corner[1]),
            partial(lines, *corner),
            lambda: code.branch(
                is_run(0, corner[0]), partial(turned, *corner), partial(singly, *corner)
            ),
        )


def load_transposed(lines: list[Register], element: str, halves: int = 2) -> list[Register]:
    """Load the columns of the square whose rows start at `lines`, or of its first half.

    Loading by halves puts each quarter in its place. Two rounds of interleaving then turn them.
    """
    half = vector(SIDE // 2, element)
    columns = []
    for side in range(halves):
        parts = [line.at(half, side).load(half) for line in lines]
        a, b, c, d = (parts[n].shuffle(range(SIDE), parts[n + 4]) for n in range(4))
        for places in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]):
            upper, lower = a.shuffle(places, b), c.shuffle(places, d)
            columns.append(upper.shuffle([0, 1, 8, 9, 4, 5, 12, 13], lower))
            columns.append(upper.shuffle([2, 3, 10, 11, 6, 7, 14, 15], lower))
    return columns
