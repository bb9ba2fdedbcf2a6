"""Start the train stage's processes with torchrun, and turn a failure into one message."""

import logging
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.harness import WORKER

log = logging.getLogger(__name__)


def processes_to_start(shards: int) -> int:
    """Return how many to launch: 0 if this one is to train, alone or as one of torchrun's."""
    if "RANK" in os.environ:
        if WORKER in os.environ:
            threading.Thread(target=_exit_with_launcher, args=[os.getppid()], daemon=True).start()
        return 0
    asked = os.environ.get("SAMEBITS_PROCESSES") or os.environ.get("PET_NPROC_PER_NODE") or "1"
    if not asked.isdecimal() or int(asked) < 1:
        raise SamebitsError(f"SAMEBITS_PROCESSES is {asked!r}. Set it to 1 or more, or unset it.")
    if int(asked) > shards:
        log.info("only %d of %s processes can be used: train.shards is the most", shards, asked)
    count = min(int(asked), shards)
    return count if count > 1 or (shards > 1 and _has_other_hosts()) else 0


def is_writer() -> bool:
    """Return whether this process writes the outputs. Under DVC, one on each host must."""
    rank = "LOCAL_RANK" if "DVC_STAGE" in os.environ else "RANK"
    return os.environ.get(rank, "0") == "0"


def launch(module: str, count: int) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import api, errors

    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    for name in [name for name in logging.root.manager.loggerDict if "torch.distributed." in name]:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    cores = int(os.environ.get("OMP_NUM_THREADS") or psutil.cpu_count(logical=False) or 1)
    os.environ["OMP_NUM_THREADS"] = str(max(1, cores // count))
    arguments = ["--nproc-per-node", str(count), "--max-restarts", "0"]
    if not _has_other_hosts():
        arguments += ["--standalone", "--local-addr", "127.0.0.1"]
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    with tempfile.TemporaryDirectory(prefix="samebits-train-") as folder:
        os.environ[WORKER] = folder
        try:
            run.run(run.parse_args([*arguments, "--log-dir", folder, "--module", module]))
        except api.SignalException:
            raise KeyboardInterrupt from None
        except errors.ChildFailedError as error:
            codes = {rank: failure.exitcode for rank, failure in error.failures.items()}
            raise SamebitsError(_explain_failure(Path(folder), codes)) from None
        except (RuntimeError, ValueError, OSError) as error:
            raise SamebitsError(
                f"torchrun failed: {' '.join(str(error).split())[:300]}. Check its PET_ variables."
            ) from None


def _has_other_hosts() -> bool:
    return os.environ.get("PET_NNODES", "1") != "1"


def _explain_failure(folder: Path, codes: dict[int, int]) -> str:
    """Return a process's own message, or else its death, or else that it has lost another."""
    for path in sorted(folder.glob("error-*")):
        return path.read_text("utf-8")
    lost = sorted(folder.glob("lost-*"))
    for rank, code in sorted(codes.items(), key=lambda pair: pair[1] == -signal.SIGTERM):
        if folder / f"lost-{rank}" not in lost and not (lost and code == -signal.SIGTERM):
            how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
            return f"process {rank} {how}. Run the same command again to resume."
    return lost[0].read_text("utf-8")


def _exit_with_launcher(launcher: int) -> None:
    """torchrun gives each process a session of its own, so a kill of the job would miss them."""
    while os.getppid() == launcher:
        time.sleep(0.2)
    os._exit(1)
