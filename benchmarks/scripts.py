"""What `samebits run` costs numpy and small models, and how long `samebits diagnose` takes.

python -m benchmarks.scripts [--rounds 3] [--against ANOTHER_CHECKOUT] [SCRIPT to diagnose ...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measuring import alternate, hardware

TIMED = """
import json, statistics, timeit, numpy as np, torch
from torch import nn

def step_of(model, *shape):
    optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(*shape)
    return lambda: (optimizer.zero_grad(), model(x).square().mean().backward(), optimizer.step())

a, v = np.random.rand(1500, 1500).astype("f4"), np.random.rand(10**6)
layers = lambda n: nn.Sequential(nn.Linear(n, 2 * n), nn.ReLU(), nn.Linear(2 * n, 10))
cnn = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))
work = {
    "product": lambda: a @ a,
    "SVD": lambda: np.linalg.svd(a[:400, :400]),
    "exp": lambda: np.exp(v),
    "sort": lambda: np.sort(v),
    "argsort": lambda: np.argsort(v),
    "median": lambda: np.median(v),
    "argpartition": lambda: np.argpartition(v, 10),
    "small MLP": step_of(layers(32), 32, 32),
    "small CNN": step_of(cnn, 16, 1, 12, 12),
    "small transformer": step_of(nn.TransformerEncoderLayer(32, 2, 64), 16, 4, 32),
    "large MLP": step_of(layers(1024), 512, 1024),
}
times = {}
for name, run in work.items():
    run()
    count = 199 if "small" in name else 7
    times[name] = statistics.median(timeit.repeat(run, number=1, repeat=count))
print(json.dumps(times))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", type=Path)
    parser.add_argument("scripts", nargs="*", type=lambda name: Path(name).resolve())
    given = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: object, **variables: str) -> str:
            command, env = [sys.executable, *map(str, arguments)], os.environ | variables
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run = partial(python, "-m", "samebits", "run")
        contenders: dict[str, Callable[..., str]] = {"python": python, "samebits run": run}
        if given.against:
            contenders["the other's"] = partial(
                run, PYTHONPATH=str(given.against.resolve() / "src")
            )
        Path(folder, "timed.py").write_text(TIMED)
        rounds = [
            [json.loads(x("timed.py")) for x in contenders.values()] for _ in range(given.rounds)
        ]
        print("\n| ms |", " | ".join(contenders), "|")
        for name in rounds[0][0]:
            plain, *others = (
                statistics.median(x[name] for x in own) for own in zip(*rounds, strict=True)
            )
            print(f"| {name} | {plain * 1e3:.2f} |", *(f"{x / plain:.2f} |" for x in others))

        print("\n| seconds | python | samebits run | diagnose |")
        for script in given.scripts:
            launchers: list[Callable[..., str]] = [
                python,
                run,
                partial(python, "-m", "samebits", "diagnose"),
            ]
            times = alternate({str(n): partial(x, script) for n, x in enumerate(launchers)}, 1)
            print(f"| {script.name} |", *(f"{x:.1f} |" for x in times.values()), flush=True)


if __name__ == "__main__":
    main()
