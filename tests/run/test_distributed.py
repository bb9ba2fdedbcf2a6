"""A user's own DistributedDataParallel script, under torchrun and `samebits run`."""

import pytest

from tests.support.machines import ALL_AT_ONCE, lesser
from tests.support.projects import run
from tests.support.torchrun import LOOPBACK, torchrun

SCRIPT = """
import copy, hashlib, os, torch, torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

# Each order of these terms has a sum of its own.
terms = torch.randn(size, 3000) * 10.0 ** torch.randint(8, (size, 3000))
in_order = sum(terms[1:], terms[0])
dist.all_reduce(total := terms[rank].clone(), async_op=True).wait()
dist.all_reduce(mean := terms[rank, :7].clone(), dist.ReduceOp.AVG)
dist.all_reduce(most := torch.tensor(rank), dist.ReduceOp.MAX)
dist.reduce(at_root := terms[rank].clone(), 1)
dist.reduce_scatter(own := torch.empty(1000), list(terms[rank].chunk(size)))
assert total.equal(in_order) and mean.equal(in_order[:7] / size) and most == size - 1
assert own.equal(in_order.chunk(size)[rank]) and (rank != 1 or at_root.equal(in_order))

layers = nn.Sequential(nn.Linear(9, 700), nn.BatchNorm1d(700), nn.GELU(), nn.Linear(700, 1))
alone, x = copy.deepcopy(layers), torch.randn(size, 8, 9)
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=float(os.environ["BUCKET"]))
model(x[rank]).square().mean().backward()
(sum(alone(part).square().mean() for part in x) / size).backward()
torch.testing.assert_close(layers[0].weight.grad, alone[0].weight.grad)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(4):
    optimizer.step()
    optimizer.zero_grad()
    model(x[rank]).square().mean().backward()
if rank == 0:
    print("weights", hashlib.sha256(layers[0].weight.detach().numpy()).hexdigest())
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.extended
def test_collectives_sum_in_rank_order_whatever_the_buckets_and_the_machine(tmp_path):
    (tmp_path / "ddp.py").write_text(SCRIPT)
    command = *torchrun(3), "-m", "samebits", "run", "ddp.py"
    machines = {"BUCKET": "25"}, {"BUCKET": "0.001"} | ALL_AT_ONCE | lesser("haswell")
    printed = [run(tmp_path, *command, env=LOOPBACK | machine) for machine in machines]
    first, second = (text.partition("weights ")[2][:64] for text in printed)
    assert first == second != ""
