"""Let evaluate use the torch that train imported. That import is most of a small run's time.

Before it reads anything, train forks a spare, which waits until DVC ends, or until shortly after
train does. Having come from the same DVC, the spare already has evaluate's folder, variables and
terminal. Wherever any of this is not to be had, evaluate simply runs by itself.
"""

import hashlib
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module, invalidate_caches
from typing import NoReturn

import psutil

_TAKEN, _DONE, _FAILED = b"t", b"d", b"f"
_PATIENCE = 30  # seconds after train. A notebook that calls DVC may run for days.


def _dvc() -> int:
    """Bash gives its process over to a lone command. Dash, DVC's shell without $SHELL, stays."""
    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        if parent.cmdline()[-2:] == ["-c", " ".join(sys.orig_argv)]:
            return int(parent.ppid())
    return os.getppid()


def _address() -> str:
    """Two stages agree on it only if one DVC started both, and in the same way."""
    variables = sorted(pair for pair in os.environ.items() if pair[0] != "DVC_STAGE")
    how = repr((_dvc(), sys.executable, sys.flags, sys.argv[1:], variables))
    return f".dvc/tmp/spare-{hashlib.sha256(how.encode()).hexdigest()[:16]}"


def leave_for(module: str) -> None:
    """Fork a process that will run `module` when that calls `hand_over`."""
    # Experiments in folders of their own take turns, which go by the ids of DVC's children.
    if sys.platform != "linux" or os.environ.get("DVC_ROOT") != os.getcwd():
        return
    address = _address()
    try:
        dvc, train = os.pidfd_open(_dvc()), os.pidfd_open(os.getpid())
    except (AttributeError, OSError):
        return
    import_module("torch")
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
            listener.listen()
            if os.fork():
                return
        except OSError:
            return
        try:
            select.select([dvc, train], [], [])
            call = listener.fileno()
            asked = call in select.select([call, dvc], [], [], _PATIENCE)[0]
        except KeyboardInterrupt:
            asked = False
        with suppress(OSError):
            os.unlink(address)
        if not asked:
            os._exit(0)
        stage = listener.accept()[0].detach()  # open to the very end, after any message
    _run(module, stage)


def _run(module: str, stage: int) -> NoReturn:
    def end_with_the_stage() -> None:
        os.read(stage, 1)
        os._exit(1)

    os.write(stage, _TAKEN)
    threading.Thread(target=end_with_the_stage, daemon=True).start()
    # The code may have been edited during training, and DVC records it as it is now.
    for name in [name for name in sys.modules if name.partition(".")[0] == "samebits"]:
        del sys.modules[name]
    invalidate_caches()
    try:
        runpy.run_module(module, run_name="__main__")
        sys.stdout.flush()
    except BaseException:
        os.write(stage, _FAILED)
        raise
    os.write(stage, _DONE)
    os._exit(0)


def hand_over() -> None:
    """If a spare is waiting, let it run this stage, and exit as it does."""
    if sys.platform != "linux":
        return
    with socket.socket(socket.AF_UNIX) as spare:
        if spare.connect_ex(_address()) or _hear(spare) != _TAKEN:
            return
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the spare gets it too, and explains
        if not (outcome := _hear(spare)):
            sys.exit(
                "error: the stage's process was killed, perhaps for want of memory. "
                "Free some, or use a smaller model, and run again."
            )
        if outcome == _FAILED:
            _hear(spare)  # its end, so that its message comes before DVC's
    sys.exit(outcome != _DONE)


def _hear(spare: socket.socket) -> bytes:
    """Its next word, or nothing once it has ended."""
    with suppress(OSError):
        return spare.recv(1)
    return b""
