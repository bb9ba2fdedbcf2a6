"""A network's weights as arrays, and the proof that they are all there is to it."""

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.base.portable import canonical
from samebits.nn.architecture import Architecture
from samebits.nn.signature import Signature


def stored_weights(architecture: Architecture, network: nn.Module) -> dict[str, np.ndarray]:
    """Return the `state_dict` as arrays, under its own names."""
    arrays, file = {}, architecture.code.shown
    for name, value in network.state_dict().items():
        if not isinstance(value, Tensor) or value.is_sparse or value.dtype == torch.bfloat16:
            raise SamebitsError(
                f"{name} in {file} cannot be saved, since models are never pickled. "
                "Keep it in a dense buffer of float32 or integers."
            )
        arrays[name] = canonical(value.detach().cpu().numpy())
    return arrays


@torch.no_grad()
def check_round_trip(architecture: Architecture, network: nn.Module) -> Signature:
    """Return the signature of `network` once saved and loaded. Raise if that would change it."""
    copy, sample = architecture.build().eval(), architecture.sample()
    stored = stored_weights(architecture, network)
    with architecture.code.report_errors():
        copy.load_state_dict({name: torch.from_numpy(array) for name, array in stored.items()})
    signature = Signature.of(architecture.predict(copy, sample))
    trained = architecture.predict(network.eval(), sample.to(next(network.parameters()).device))
    # `native` on a GPU may round to TF32, so there its outputs say nothing of the CPU's.
    comparable = trained.is_cpu or architecture.settings["arithmetic"] == "exact"
    if comparable and not signature.matches(
        Signature.of(trained), architecture.settings["arithmetic"]
    ):
        raise SamebitsError(
            f"the model in {architecture.code.shown} would predict otherwise once saved and "
            "loaded: training changes something that is not in its state_dict. "
            "Keep that in a persistent buffer, with register_buffer."
        )
    return signature
