"""Compare the probes' digests with the committed ones."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import torch

from samebits.base.errors import SamebitsError
from samebits.base.portable import canonical
from samebits.mode.block import check_hooks
from samebits.pipeline.train.devices import card_count, card_problem, describe_device
from samebits.verify import mode_probes
from samebits.verify.trainer_probes import probes

REFERENCE = Path(__file__).with_name("digests.json")


def digests(device: torch.device) -> Iterator[tuple[str, str]]:
    for name, compute in probes(device):
        digest = hashlib.sha256()
        for values in compute():
            array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values
            digest.update(canonical(array).tobytes())
        yield name, digest.hexdigest()[:16]
    for name, probe in mode_probes.PROBES.items():
        yield name, probe(device)


def verify() -> None:
    """Check the CPU, and every CUDA device that torch can use."""
    reference, faults = json.loads(REFERENCE.read_text()), []
    for name in ["cpu", *(f"cuda:{index}" for index in range(card_count()))]:
        device = torch.device(name)
        if device.type == "cuda" and (problem := card_problem(device)):
            print(f"not checked: {name}. {problem}")
            continue
        where = f"{describe_device(device)}, torch {torch.__version__}"
        with torch.cuda.device(device if device.type == "cuda" else -1):
            faults += _compare(digests(device), reference, where)
    if failed := check_hooks():
        faults.append(f"on torch {torch.__version__}, {failed} failed its check.")
    else:
        print("ok: the mode's hooks into torch work")
    if faults:
        raise SamebitsError(
            "\n".join(faults) + "\nIf the code is unchanged, `exact` does not hold on this "
            "hardware: please report this output. After changing the trainer, "
            "run `python -m samebits.verify --update`."
        )


def _compare(found: Iterator[tuple[str, str]], reference: dict[str, str], where: str) -> list[str]:
    """Return a list with the first difference, or an empty one."""
    count = 0
    for operation, digest in found:
        if digest != reference.get(operation):
            return [
                f"on {where}, the first operation that differs is: {operation} "
                f"({digest}, expected {reference.get(operation)})."
            ]
        count += 1
    print(f"ok: all {count} digests match on {where}")
    return []


def update() -> None:
    REFERENCE.write_text(json.dumps(dict(digests(torch.device("cpu"))), indent=2) + "\n")
