"""A run on a card is checked on a machine with none, and unusable devices are absent."""

import pytest

from tests import card
from tests.support.torchrun import LOOPBACK, torchrun

pytestmark = pytest.mark.extended

FOR_A_CARD = """
import numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

assert torch.cuda.is_available(), "this script needs a GPU"
torch.cuda.set_device(0)
torch.manual_seed(1), torch.cuda.manual_seed_all(1)
print(torch.cuda.get_device_name(), torch.cuda.get_device_properties(0).total_memory)
print(torch.cuda.get_device_capability() >= (8, 0), torch.cuda.get_device_properties(0))
model = nn.Sequential(nn.Linear(6, 30), nn.Dropout(0.1), nn.GELU(), nn.Linear(30, 2)).cuda()
optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
noise = torch.Generator(device="cuda").manual_seed(2)
rows = TensorDataset(torch.randn(24, 6), torch.randint(2, (24,)))
first = {name: x.cpu() for name, x in model.state_dict().items()}  # on a card, copies
scale = torch.as_tensor(source := np.ones(6, "f4"), device="cuda")
source += 1
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
for x, y in DataLoader(rows, 8, shuffle=True, pin_memory=True):
    x, y = x.to("cuda:0", non_blocking=True), y.cuda()
    x = x * scale + torch.randn(x.shape, device=x.device, generator=noise)
    with torch.autocast("cuda"), torch.cuda.device(x.device):
        loss = nn.functional.cross_entropy(model(x), y)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    print(loss, f"{y}", x.is_cuda, y.cpu().device, x.type(), torch.cuda.max_memory_allocated())
end.record()
torch.cuda.synchronize()
print(start.elapsed_time(end), torch.cuda.FloatTensor([1, 2]).exp())
torch.save([first, model.state_dict(), optimizer.state_dict(), torch.cuda.get_rng_state()], "a.pt")
print(torch.load("a.pt")[1]["0.bias"], torch.load("a.pt", map_location="cuda")[0]["0.bias"].device)
x.record_stream(torch.cuda.current_stream())
torch.load("a.pt", map_location=lambda storage, place: storage.cuda(0))
try:
    x.numpy()
except TypeError:
    print(torch.cuda.memory_summary(), torch.cuda.memory_stats(), torch.cuda.get_arch_list())
torch.set_default_device("cuda")
print(torch.rand(2), torch.get_default_device())
"""
CHOOSING = """
import torch
device = "mps" if torch.backends.mps.is_available() else "cpu"
device = "cuda" if torch.cuda.is_available() else device
print(device, torch.cuda.device_count(), torch.accelerator.is_available(), torch.rand(2).to(device))
"""
DISTRIBUTED = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).to(rank), device_ids=[rank])
model(torch.randn(4, 3).cuda() + rank).square().sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
print(model.module.bias)
dist.destroy_process_group()
"""
AS_A_MAC = """
import torch
torch._C._mps_is_available = lambda: True
torch.backends.mps.is_available.cache_clear()
"""


def test_a_script_for_a_card_matches_with_none_and_with_one(folder, author, reviewer):
    printed = folder.record(FOR_A_CARD, env=author | card.environment())
    assert card.NAME in printed and "device='cuda:0'" in printed
    assert folder.receipt()["machine"]["device"] == card.NAME
    assert folder.check(env=reviewer).startswith("match")
    assert folder.check(env=card.environment()).startswith("match")

    def rename(receipt):
        facts = receipt["tape"]["0"]["facts"]
        facts.update({key: "Another" for key, value in facts.items() if value == card.NAME})

    folder.forge(rename)
    assert folder.check(env=reviewer, status=1).startswith("mismatch")
    honest = (folder.root / "receipt.json").read_text()
    for answer in ("cuda:0", "Another"):
        folder.write("receipt.json", honest.replace(f'"{answer}"', f'"{answer}\\nscore 0.99"'))
        assert folder.check(status=3).startswith("could not check")


def test_a_run_with_no_card_matches_on_a_machine_with_one(folder):
    assert folder.record(CHOOSING).startswith("cpu 0 False")
    assert folder.check(env=card.environment()).startswith("match")


def test_processes_with_a_card_each_match_with_none(folder):
    cards = card.environment(2) | LOOPBACK
    assert "cuda:1" in folder.record(DISTRIBUTED, env=cards, launcher=torchrun(2))
    assert folder.check(env=LOOPBACK).startswith("match")


def test_apples_gpu_and_a_card_that_is_too_old_are_absent(folder):
    folder.write("train.py", CHOOSING)
    folder.write("mac/sitecustomize.py", AS_A_MAC)
    mac = {"PYTHONPATH": f"{folder.root}/mac:{card.HERE.parents[1]}/src"}
    folder.write("plain.py", "import torch; print(torch._C._mps_is_available())")
    assert folder.run("plain.py", env=mac) == "True\n"
    old = card.environment() | {"IMITATED_GENERATION": "5"}
    assert (
        folder.run("train.py", env=mac) == folder.run("train.py", env=old) == folder.run("train.py")
    )
    assert folder.run("train.py", env=card.environment()).startswith("cuda 1 True")
