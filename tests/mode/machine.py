"""Prints, as JSON, the digests that this machine gives in the exact mode and in plain torch."""

import json
import warnings

import torch

from samebits import digest, exact
from samebits.verify.mode_probes import PROBES
from tests.mode.architectures import ARCHITECTURES, trained
from tests.mode.everyday import CASES, TRAININGS, results
from tests.mode.table import TABLE, inputs, values_and_gradients


def of_operation(name, *dtypes):
    return digest({str(dtype): values_and_gradients(name, inputs(name, dtype)) for dtype in dtypes})


def digests():
    found = {"exact": {name: run(torch.device("cpu")) for name, run in PROBES.items()}, "plain": {}}
    for name in TABLE:
        found["plain"][name] = of_operation(name, torch.float32)
        with exact():
            found["exact"][name] = of_operation(name, torch.float32, torch.float64)
    for name in ARCHITECTURES:
        torch.manual_seed(0)
        found["plain"][name] = digest(trained(name))
        with exact():
            found["exact"][name] = digest(trained(name))
    for name, train in TRAININGS.items():
        torch.manual_seed(0)
        found["plain"][name] = digest(train())
        with exact():
            found["exact"][name] = digest(train())
    with exact():
        found["exact"] |= {name: digest({"": results(name)}) for name in CASES}
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(digests()))
