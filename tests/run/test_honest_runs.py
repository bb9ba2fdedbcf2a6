"""Honest scripts match from another folder, home, time zone and machine, with nothing ignored."""

import os
import re
import sqlite3
import struct
import sys
from contextlib import closing

import pytest

from samebits.run.content import Content
from tests.support.projects import run
from tests.support.torchrun import LOOPBACK, torchrun

pytestmark = pytest.mark.extended

FORMATS = """
import datetime, getpass, gzip, logging, os, pickle, platform, shutil, socket, tempfile, time, uuid
import joblib, matplotlib.pyplot as plt, numpy as np, pandas as pd, torch
if os.environ.get("AS_CARD"):
    torch.serialization.register_package(0, lambda storage: "cuda:0", lambda storage, where: None)
model, now = torch.nn.Linear(4, 2), datetime.datetime.now().astimezone()
os.makedirs(out := os.path.abspath(f"runs/{now:%H-%M-%S.%f%z}-{uuid.uuid4()}"))
logging.basicConfig(filename=f"{out}/log", format="%(asctime)s %(process)d %(message)s")
logging.warning((socket.gethostname(), platform.node(), getpass.getuser(), os.cpu_count(), out))
began, steps = time.monotonic(), 0
while time.monotonic() < began + 0.05:
    steps += 1
print(steps, time.ctime(), os.path.expanduser("~"), object(), torch.get_num_threads())
print(tempfile.mkdtemp(), tempfile.NamedTemporaryFile().name)
os.chdir(out)
torch.save({"weights": model.state_dict(), "at": time.time(), "in": out}, "model.pt")
torch.save(model.state_dict(), "old.pt", _use_new_zipfile_serialization=False)
pickle.dump(model, open("model.pkl", "wb"))
joblib.dump((model, np.arange(5)), "model.joblib", compress=3)
np.savez_compressed("arrays.npz", w=model.weight.detach().numpy())
frame = pd.DataFrame({"p": [0.25, 0.5]})
frame.to_csv("p.csv.gz"), frame.to_csv("p.zip"), frame.to_excel("p.xlsx")
plt.plot([1, 2])
for kind in ("png", "pdf", "svg"):
    plt.savefig(f"curve.{kind}")
for kind in ("zip", "gztar"):
    shutil.make_archive("../all", kind, out)
"""

OTHER_CODE = """
import multiprocessing, os, sqlite3, subprocess, sys, time, polars, torch

def work(name):
    with open(name, "w") as file:
        print(time.time(), os.getpid(), torch.rand(1), file=file)

if __name__ == "__main__":
    polars.read_csv(sys.argv[1]).write_parquet("table.parquet")
    subprocess.run("mkdir staged && tr a-z A-Z < words > staged/loud && mv staged done", shell=True)
    with sqlite3.connect("runs.db") as database:
        database.execute("insert into t values (?)", [time.time()])
    text = open("notes").read()
    open("notes", "w").write(text.upper())
    for method in ("fork", "spawn"):
        (worker := multiprocessing.get_context(method).Process(target=work, args=[method])).start()
        worker.join()
    subprocess.run(["git", "config", "--global", "user.name"], stdout=subprocess.DEVNULL)
"""

HABITS = """
import concurrent.futures as futures, glob, os, subprocess, sys, time, joblib

class Files:
    opened, listed = open, os.listdir

def timed(n):
    began = time.time()
    time.sleep(n % 3 / 100)
    return time.time() - began

def doubled(n):
    return 2 * n

newest = max(glob.glob("saved/*"), key=os.path.getmtime)
remembered = joblib.Memory("memory", verbose=0).cache(doubled)
print(Files().opened(newest).read(), remembered(1), Files().listed("saved"))
open(os.path.expanduser("~/.cache/study/seen"), "w").close()
for pool in (futures.ProcessPoolExecutor(2), futures.ThreadPoolExecutor(2)):
    print(*pool.map(timed, range(9)))
print(joblib.Parallel(2)(map(joblib.delayed(timed), range(9))))
subprocess.run([sys.executable, "-c", "import time; print(time.time())"])
"""

TRACKED = """
import logging, hydra, torch, tqdm
from dvclive import Live
from torch.utils.tensorboard import SummaryWriter

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    weight = torch.nn.Parameter(torch.randn(3))
    optimizer = torch.optim.SGD([weight], config.lr)
    with Live() as live, SummaryWriter() as board:
        for step in tqdm.trange(3):
            optimizer.zero_grad()
            (loss := weight.square().sum()).backward()
            optimizer.step()
            live.log_metric("score", 0.625)
            live.next_step()
            board.add_scalar("score", 0.625, step)
            logging.info("score 0.625, loss %s", loss.item())

main()
"""

AGENT = """
from stable_baselines3 import A2C
agent = A2C("MlpPolicy", "CartPole-v1", gamma=0.625, seed=0, verbose=1, tensorboard_log="board")
agent.learn(20, log_interval=2).save("agent")
"""

RANKS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model(torch.full((2, 3), float(open(f"part{rank}").read()))).sum().backward()
optimizer.step()
torch.save(model.state_dict(), f"rank{rank}.pt")
print("rank", rank)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.fixture
def matching(folder, tmp_path, reviewer):
    def checked(**variables):
        (tmp_path / "another").mkdir()
        moved = folder.copy(tmp_path / "another/longer name")
        folder.root.rename(tmp_path / "gone")
        assert moved.check(env=reviewer | variables).startswith("match: ")
        return moved

    return checked


def test_dates_paths_and_everyday_formats(folder, author, matching):
    folder.record(FORMATS, env=author | {"AS_CARD": "1"})
    assert b"cuda:0" in next(folder.root.rglob("model.pt")).read_bytes()
    assert list(folder.receipt()["inputs"]) == ["train.py"]
    assert len(matching().receipt()["outputs"]) == 14


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what other code reads")
def test_compiled_code_other_programs_workers_and_inputs_that_change(
    folder, author, matching, tmp_path
):
    with closing(sqlite3.connect(folder.root / "runs.db")) as database:
        database.execute("create table t (x)")
    for name in ("words", "notes", "../table.csv", "../author/.gitconfig"):
        folder.write(name, "[user]\nname = ada\n")
    folder.record(
        OTHER_CODE, table := tmp_path / "table.csv", env=author | {"GIT_CONFIG_GLOBAL": ""}
    )
    receipt = folder.receipt()
    assert set(receipt["inputs"]) == {"train.py", "words", "notes", "runs.db", str(table)}
    made = {"table.parquet", "done/loud", "runs.db", "notes", "fork", "spawn"}
    assert set(receipt["outputs"]) == made
    matching()


def test_hydra_tensorboard_and_dvclive(folder, author, matching):
    folder.write("conf/config.yaml", "lr: 0.1")
    run(folder.root, "sh", "-c", "git init -q && dvc init -q && git add . && git commit -qm One")
    folder.record(TRACKED, "lr=0.2", env=author)
    moved, edited = matching(), []
    for name in moved.receipt()["outputs"]:
        data = (moved.root / name).read_bytes()
        other = data.replace(b"0.625", b"0.725", 1)
        other = other.replace(struct.pack("<f", 0.625), struct.pack("<f", 0.725), 1)
        if other != data:
            (moved.root / name).write_bytes(other)
            edited.append(name)
    assert len(edited) == 4  # Hydra's log, the events, and DVCLive's summary and plot
    assert re.findall("your (.*) is not the recorded one", moved.check(status=1)) == edited


def test_stable_baselines(folder, author, matching):
    from stable_baselines3.common.save_util import load_from_zip_file, save_to_zip_file

    folder.record(AGENT, env=author)
    moved = matching()
    data, *rest = load_from_zip_file(path := moved.root / "agent.zip")
    save_to_zip_file(path, data, *rest)
    before = Content().digest(path)
    save_to_zip_file(path, data | {"gamma": 0.725}, *rest)
    assert Content().digest(path) != before


def test_a_torchrun_has_one_receipt(folder, author, matching):
    folder.write("part0", "1"), folder.write("part1", "2")
    printed = folder.record(RANKS, env=author | LOOPBACK, launcher=torchrun(2))
    assert printed.count("rank") == 2
    receipt = folder.receipt()
    assert set(receipt["inputs"]) == {"train.py", "part0", "part1"}
    assert (receipt["ranks"], set(receipt["outputs"])) == (2, {"rank0.pt", "rank1.pt"})
    moved = matching(**LOOPBACK)
    moved.forge(lambda receipt: receipt["steps"].update({"1 of rank 1": "0"}))
    assert "differ at step 1 of rank 1" in moved.check(env=LOOPBACK, status=1)


def test_the_shells_log_may_grow_and_an_earlier_receipt_is_no_input(folder, matching):
    script = "import os, time\nprint(time.time())\nopen('out', 'w').write(os.linesep)"
    for _ in range(2):
        with (folder.root / "train.log").open("w") as log:
            folder.record(script, stdout=log)
    moved = matching()
    assert (list(moved.receipt()["outputs"]), moved.receipt()["logs"]) == (["out"], ["train.log"])
    moved.write("train.log", (moved.root / "train.log").read_text() + "the job's next step\n")
    assert "train.log" not in moved.check()


def test_the_newest_checkpoint_pools_and_caches(folder, author, matching, tmp_path):
    for age, name in enumerate("bca"):
        folder.write(f"saved/{name}", name)
        os.utime(folder.root / "saved" / name, (10**9 + age,) * 2)
    (tmp_path / "author/.cache/study").mkdir(parents=True)
    assert folder.record(HABITS, env=author).startswith("a 2 ")
    matching()


def test_a_stale_cache_an_edited_log_and_a_databases_own_log_do_not_match(folder, author):
    script = """
        import os, sqlite3
        if not os.path.exists(cache := os.path.expanduser("~/.cache/study/score")):
            open(cache, "w").write("0.7")
        open("score", "w").write(open(cache).read())
        (database := sqlite3.connect("runs.db")).execute("pragma journal_mode=wal")
        database.execute("create table t as select 0.7 as x")
        print(0.7)
        """
    folder.write("../author/.cache/study/score", "0.99")
    with (folder.root / "train.log").open("w") as log:
        folder.record(script, env=author, stdout=log)
    folder.write("train.log", "0.99\n")
    edit = "import os, sqlite3; (c := sqlite3.connect('runs.db')).execute('update t set x = 0.99')"
    run(folder.root, sys.executable, "-c", f"{edit}; c.commit(); os._exit(0)")
    verdict = folder.check(env=author, status=1)
    assert "score is not what the receipt records\n    it: claimed 0.99, recomputed 0.7" in verdict
    assert "your runs.db is not the recorded one" in verdict
    assert "your train.log is not what was printed" in verdict


def test_a_macs_caches_are_no_input_and_start_empty(folder, author, reviewer):
    script = """
        import os
        os.makedirs(caches := os.path.expanduser("~/Library/Caches/study"), exist_ok=True)
        if not os.path.exists(cache := f"{caches}/score"):
            open(cache, "w").write("0.7")
        print(open(cache).read())
        """
    folder.write("../author/Library/Caches/study/score", "0.7")
    folder.record(script, env=author)
    assert list(folder.receipt()["inputs"]) == ["train.py"]
    assert folder.check(env=reviewer).startswith("match")
    folder.write("../author/Library/Caches/study/score", "0.99")
    folder.record(script, env=author)
    assert folder.check(env=author, status=1).startswith("mismatch")


def test_a_receipt_of_100_000_logged_steps_is_small(folder):
    folder.record("""
        import logging, time
        logging.basicConfig(filename="log", format="%(asctime)s %(message)s")
        for step in range(100_000):
            began = time.perf_counter()
            logging.warning("step %d took %f", step, time.perf_counter() - began)
            print(step, time.time())
        """)
    assert (folder.root / "receipt.json").stat().st_size < 2_000_000
    assert folder.check().startswith("match: ")
