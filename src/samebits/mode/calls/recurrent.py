"""RNN, GRU and LSTM, one time step after another, for padded and packed sequences."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from samebits.mode.calls.layers import dropout
from samebits.mode.calls.registry import replaces

State = Sequence[Tensor]  # the hidden values, and for an LSTM the cell's
Cell = Callable[[Tensor, Tensor, State], State]  # from the input's and the hidden values' gates


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    gates = from_input + from_hidden
    admit, keep, _, emit = gates.sigmoid().chunk(4, -1)
    cell = keep * state[1] + admit * gates.chunk(4, -1)[2].tanh()
    return emit * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    sizes = [2 * state[0].size(-1), state[0].size(-1)]
    gates, new = from_input.split(sizes, -1)
    hidden_gates, hidden_new = from_hidden.split(sizes, -1)
    reset, keep = (gates + hidden_gates).sigmoid().chunk(2, -1)
    candidate = (new + reset * hidden_new).tanh()
    return [candidate + keep * (state[0] - candidate)]


def _tanh(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return [(from_input + from_hidden).tanh()]


def _relu(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return [(from_input + from_hidden).relu()]


def _run_cell(
    cell: Cell,
    input: Tensor,
    hx: Tensor | State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor | State:
    state = [hx] if isinstance(hx, Tensor) else hx
    state = cell(linear(input, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)
    return state[0] if isinstance(hx, Tensor) else state


def _run_direction(
    cell: Cell,
    rows: Tensor,
    sizes: list[int],
    state: State,
    weights: Sequence[Tensor],
    has_biases: bool,
    reverse: bool,
) -> tuple[Tensor, State]:
    """`rows` holds `sizes[t]` sequences for each time t. The others keep their state meanwhile."""
    w_ih, w_hh, *others = weights
    b_ih, b_hh, *projection = others if has_biases else (None, None, *others)
    steps, outputs = linear(rows, w_ih, b_ih).split(sizes), []
    for from_input in reversed(steps) if reverse else steps:
        n = len(from_input)
        is_whole = n == len(state[0])
        active = state if is_whole else [part[:n] for part in state]
        new = cell(from_input, linear(active[0], w_hh, b_hh), active)
        for weight in projection:
            new = [linear(new[0], weight), *new[1:]]  # type: ignore[arg-type]
        outputs.append(new[0])
        if not is_whole:
            new = [torch.cat([a, b[n:]]) for a, b in zip(new, state, strict=True)]
        state = new
    return torch.cat(outputs[::-1] if reverse else outputs), state


def _run_packed(
    cell: Cell,
    rows: Tensor,
    sizes: list[int],
    hx: Tensor | State,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropped: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    directions = 2 if bidirectional else 1
    each = len(weights) // (layers * directions)
    initial, final = [hx] if isinstance(hx, Tensor) else hx, []
    for layer in range(layers):
        rows, outputs = dropout(rows, dropped, train and layer > 0), []
        for index in range(layer * directions, (layer + 1) * directions):
            own, state = weights[index * each : (index + 1) * each], [x[index] for x in initial]
            reverse = index % directions == 1
            output, last = _run_direction(cell, rows, sizes, state, own, has_biases, reverse)
            outputs.append(output)
            final.append(last)
        rows = torch.cat(outputs, -1)
    return rows, *(torch.stack(parts) for parts in zip(*final, strict=True))


def _run_layers(cell: Cell, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if not isinstance(args[2], bool):  # the overload for packed sequences
        return _run_packed(cell, x, args[0].tolist(), *args[1:])
    *options, batch_first = args
    x = x.transpose(0, 1) if batch_first else x
    rows, *state = _run_packed(cell, x.flatten(0, 1), [x.size(1)] * len(x), *options)
    outputs = rows.unflatten(0, x.shape[:2])
    return outputs.transpose(0, 1) if batch_first else outputs, *state


for _name, _cell in {"lstm": _lstm, "gru": _gru, "rnn_tanh": _tanh, "rnn_relu": _relu}.items():
    replaces(getattr(torch, _name))(partial(_run_layers, _cell))
    replaces(getattr(torch, f"{_name}_cell"))(partial(_run_cell, _cell))


@replaces(torch._cudnn_rnn_flatten_weight)
def _leave_weights_apart(*args: Any) -> None:
    """Moving an RNN to a GPU gathers its weights for cuDNN, which is not used."""
