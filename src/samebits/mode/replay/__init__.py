"""A step's kernels, recorded once and then run without Python. No bit changes.

    python_state.py  all that a step's Python can read or change, or why that cannot be known
    recorder.py      runs a step as usual, and notes its kernels and torch's own operations
    program.py       those instructions, and the memory that they use
    fusion.py        joins elementwise instructions, and drops those whose results go unused
    runners.py       a native loop on a CPU, and a CUDA graph on a card
    replay.py        `Replay`, which decides when to record, and checks each recording

A step is replayed only if it must do the same each time. That holds, by induction, for one that
reads no tensor's value, can reach nothing that changes by itself, and leaves what it can reach as
it found it.
"""

from samebits.mode.replay.replay import PYTHON_LOCK, Recordings, Replay, can_replay

__all__ = ["PYTHON_LOCK", "Recordings", "Replay", "can_replay"]
