"""`samebits run` with a receipt and without, on scripts that read files, train, log and save.

python -m benchmarks.receipts [--rounds 5]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import REPOSITORY
from benchmarks.measuring import alternate, hardware

PICTURES = 2000
RESNET = """
import torch, torchvision
pictures = torchvision.datasets.ImageFolder("pictures", torchvision.transforms.ToTensor())
model = torchvision.models.resnet18(num_classes=10)
optimizer = torch.optim.AdamW(model.parameters())
for x, y in torch.utils.data.DataLoader(pictures, 32, shuffle=True):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
torch.save(model.state_dict(), "resnet.pt")
"""
LOGGED = """
import logging, time, torch
logging.basicConfig(filename="train.log", format="%(asctime)s %(message)s")
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(5000):
    began = time.time()
    optimizer.zero_grad()
    (loss := model(torch.randn(32, 32)).square().mean()).backward()
    optimizer.step()
    logging.warning("step %d: %f in %f s", step, loss.item(), time.time() - began)
    print(step, loss.item())
"""
SCRIPTS = {"empty.py": "", "resnet.py": RESNET, "logged.py": LOGGED}


def write_pictures(folder: Path) -> None:
    drawn = np.random.default_rng(0).integers(256, size=(PICTURES, 32, 32, 3), dtype=np.uint8)
    for number, pixels in enumerate(drawn):
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % 10) / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(f"{hardware()}\n\n| script | seconds | with a receipt |")
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: object) -> None:
            command = [sys.executable, "-m", "samebits", "run", *map(str, arguments)]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        write_pictures(Path(folder, "pictures"))
        for name, text in SCRIPTS.items():
            Path(folder, name).write_text(text)
        for script in (REPOSITORY / "examples/small_gpt.py", *map(Path, SCRIPTS)):
            run(script)  # compiles its kernels
            contenders = {
                "without": partial(run, script),
                "with": partial(run, "--receipt", "receipt.json", script),
            }
            without, recorded = alternate(contenders, rounds).values()
            print(f"| {script.name} | {without:.1f} | {recorded / without:.3f} |", flush=True)


if __name__ == "__main__":
    main()
