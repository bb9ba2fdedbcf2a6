"""Sharded training under torchrun, against one process on the CPU. It needs no pytest.

torchrun --standalone --nproc-per-node gpu -m tests.train.on_processes cuda
"""

import sys

import torch

from samebits import digest
from samebits.pipeline.train import loop
from samebits.pipeline.train.group import join_group
from tests.support.training import file_trainer

# Five shards of 16 rows are uneven, and so is a last batch of 6.
MODELS = {
    "mlp": {},
    "cnn": {"width": 4, "hidden": 8},
    "transformer": {"width": 8, "depth": 1, "patches": 2},
}


def trained(device, group=None):
    found = {}
    for name, options in MODELS.items():
        trainer = file_trainer(name, device, 5, group, **options)
        found[name] = [loop.train(trainer).history, trainer.model.state_dict()]
    return digest(found)


if __name__ == "__main__":
    device = sys.argv[1]
    with join_group(device) as group:
        group.use_cards(torch.device(device))
        found = set(group.gather(trained(device, group)))
    if len(found) > 1 or (device != "cpu" and found != {trained("cpu")}):
        sys.exit(f"error: {group.size} processes on {device} give other bits than one on the CPU")
    if not group.rank:
        print(*found)
