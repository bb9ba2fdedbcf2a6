"""An imitation of a CUDA card that trains on the CPU, and misbehaves when told to."""

import torch

from samebits.pipeline.train import devices, preflight, run
from samebits.pipeline.train.trainer import Trainer

NAME = "Imitation 9000"


class Card:
    """The train stage's runs on `cuda` go to it. Set its attributes to make it misbehave."""

    def __init__(self, patch):
        self.start_error = self.step_error = self.rounds = None
        self.epochs = 0
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "get_device_name", lambda device: NAME)
        patch.setattr(devices, "_try_kernels", self._start)
        for module in (preflight, run):
            patch.setattr(module, "Trainer", self._trainer)

    def _start(self, device):
        if self.start_error:
            raise RuntimeError(self.start_error)

    def _trainer(self, architecture, recipe, train, val, device, **options):
        trainer = Trainer(architecture, recipe, train, val, **options)
        on_cpu = trainer.epoch

        def epoch(number):
            if self.step_error:
                raise RuntimeError(self.step_error)
            self.epochs += 1
            loss = on_cpu(number)
            if self.rounds:
                trainer.weights[0] = trainer.weights[0].nextafter(torch.tensor(9.0))
            return loss

        if device.type == "cuda":
            trainer.epoch = epoch
        return trainer
