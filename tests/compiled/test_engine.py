"""Which engine trains, and the cache of machine code."""

import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from samebits.base.errors import SamebitsError
from samebits.mlp import compiled, frozen, on_grid
from samebits.mlp.compiled import machine_code
from samebits.mlp.compiled.trainer import CompiledTrainer
from samebits.mlp.syntax import syntax_digest
from samebits.mlp.trainer import MLPTrainer
from samebits.nn.architecture import BuiltIn, built_in_code
from samebits.train.config import Config
from samebits.train.engine import Engine
from samebits.train.preflight import preflight
from samebits.verify import check
from tests.compiled.agreement import Case
from tests.support.datasets import CATALOG, run_stages
from tests.support.projects import CHECKOUT, run
from tests.support.training import RECIPE

PACKAGE = CHECKOUT / "src/samebits"


def choose(case=None, **changes):
    """The trainer that the preflight's engine makes."""
    train, val, outputs, recipe = (case or Case(replace(RECIPE, **changes))).arguments()
    architecture = BuiltIn(built_in_code(), train.x.shape[1:], outputs, asdict(recipe))
    engine = preflight(Config(architecture, recipe, "cpu", 1, 0), train, val)
    return type(engine.trainer(recipe, train, val))


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """An empty cache, and a list of the builds started. Each hands back the real code at once."""
    machine_code.kernels()
    code, started = machine_code._cached() or machine_code._build(), []

    def build(command, **options):
        started.append(command)
        return subprocess.CompletedProcess(command, 0, machine_code.sealed(code), b"")

    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "_loaded", [])
    monkeypatch.setattr(subprocess, "run", build)
    return started


@pytest.fixture
def no_torch_probes(monkeypatch):
    monkeypatch.setattr(check, "digests", lambda device: iter(()))


def in_a_new_run(**changes):
    machine_code._loaded.clear()
    return choose(**changes)


def test_the_kernels_follow_the_torch_code_as_it_is():
    assert frozen.edited_files() == {}, "mirror the edit in the kernels, then update REPEATED"


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("        return x\n", "        return (x)  # the logits\n\n", False),
        ("The built-in network.", "Mine.", False),
        ("torch.relu(x)", "torch.relu(x).clamp(max=1e6)", True),
        ("seed: int = 0", "seed: int = 1", True),
        ("flatten(1)", "flatten(True)", True),
    ],
)
def test_only_an_edit_to_code_counts(old, new, differs):
    source = (PACKAGE / "mlp/network.py").read_text()
    assert old in source
    edited = syntax_digest(source.replace(old, new).encode())
    assert (edited != syntax_digest(source.encode())) == differs


@pytest.mark.extended
def test_an_edit_that_the_first_steps_would_not_show_is_trained_by_torch(project):
    mlp = project / "src/samebits/mlp/network.py"
    mlp.write_text(mlp.read_text().replace("torch.relu(x)", "torch.relu(x).clamp(max=1e6)"))
    command = sys.executable, "-m", "stages.train"
    output = run(project.root, *command, env={"SAMEBITS_ENGINE": "compiled"})
    assert "edits to mlp/network.py" in output
    assert "engine: torch" in output


def test_a_change_made_at_run_time_is_trained_by_torch(monkeypatch, caplog):
    linear = on_grid.linear
    monkeypatch.setattr(on_grid, "linear", lambda *operands: linear(*operands) * 2)
    assert choose() is MLPTrainer
    assert "other bits" in caplog.text


def test_a_diverging_run_is_not_blamed_on_the_compiled_step():
    assert choose(lr=1e38) is CompiledTrainer


@pytest.mark.extended
def test_the_stage_writes_the_same_files_and_names_its_engine(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    files = []
    for name in ("compiled", "torch"):
        monkeypatch.setenv("SAMEBITS_ENGINE", name)
        run_stages(CATALOG / "ionosphere", tmp_path / name, train={"epochs": 3})
        assert f"engine: {name}" in caplog.text
        caplog.clear()
        results = sorted(path for path in (tmp_path / name).glob("results/**/*") if path.is_file())
        files.append({path.name: path.read_bytes() for path in results})
    assert "history.csv" in files[0]
    assert files[0] == files[1]


@pytest.mark.parametrize(
    "train", [{"arithmetic": "native"}, {"model": "resmlp", "options": {"width": 8, "depth": 1}}]
)
def test_it_serves_only_the_exact_mlp(train, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("SAMEBITS_ENGINE", "compiled")
    run_stages(CATALOG / "ionosphere", tmp_path, train={"epochs": 1, **train})
    assert "engine: torch" in caplog.text


def test_a_large_batch_of_narrow_layers_stays_on_torch():
    narrow = Case(replace(RECIPE, hidden=(2, 2), batch_size=50_000, epochs=9000), shape=(2,))
    assert choose(narrow) is CompiledTrainer
    assert choose(replace(narrow, rows=50_000)) is MLPTrainer


def test_a_wrong_engine_is_refused(monkeypatch):
    monkeypatch.setenv("SAMEBITS_ENGINE", "fast")
    with pytest.raises(SamebitsError, match=r"'fast'\. Set it to torch or compiled"):
        choose()


def test_without_numba(no_torch_probes, monkeypatch, caplog, capsys):
    monkeypatch.delattr(compiled, "machine_code")
    monkeypatch.setitem(sys.modules, machine_code.__name__, None)
    assert choose() is MLPTrainer
    assert "pip install numba" in caplog.text
    check.verify()
    assert "not checked: the compiled step" in capsys.readouterr().out
    monkeypatch.setenv("SAMEBITS_ENGINE", "compiled")
    with pytest.raises(SamebitsError, match="pip install numba"):
        choose()


def test_verify_catches_a_fault_in_the_compiled_step_alone(no_torch_probes, monkeypatch):
    monkeypatch.setattr("samebits.mlp.compiled.trainer.EPSILON", 2e-8)
    with pytest.raises(SamebitsError, match=r"^on the compiled step, .* images, AdamW"):
        check.verify()


def test_it_is_built_once(builds):
    assert [in_a_new_run(), in_a_new_run(epochs=2)] == [CompiledTrainer] * 2
    assert len(builds) == 1


def test_parallel_runs_share_one_build(builds):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: machine_code.kernels(), range(4)))
    assert len(builds) == 1


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "of another version"])
def test_damaged_code_is_built_again(builds, damage, monkeypatch):
    choose()
    good = machine_code.cache_file().read_bytes()
    if damage == "of another version":
        monkeypatch.setattr(machine_code, "KEY", "0" * 32)
    flipped = good[:999] + bytes([good[999] ^ 1]) + good[1000:]
    damaged = {"empty": b"", "cut": good[:-1], "flipped": flipped}.get(damage, good)
    machine_code.cache_file().write_bytes(damaged)
    assert [in_a_new_run(), in_a_new_run()] == [CompiledTrainer] * 2
    assert len(builds) == 2


def test_an_unwritable_cache_costs_only_time(builds, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert choose() is CompiledTrainer
    assert "Set SAMEBITS_CACHE" in caplog.text


def test_a_failed_build_falls_back(builds, monkeypatch, caplog):
    failed = subprocess.CompletedProcess([], 1, b"", b"Traceback\nImportError: needs NumPy 2.4\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    assert choose() is MLPTrainer
    assert "compiling failed (ImportError: needs NumPy 2.4)" in caplog.text


def test_the_cache_goes_by_content_and_processor(tmp_path):
    def key(**env):
        code = "from samebits.mlp.compiled.machine_code import KEY; print(KEY)"
        return run(tmp_path, sys.executable, "-c", code, env=env | {"PYTHONPATH": "."}).strip()

    shutil.copytree(PACKAGE, tmp_path / "samebits", copy_function=shutil.copyfile)
    keys = [key(), key(NUMBA_CPU_NAME="generic")]
    for name in ("mlp/compiled/kernels/intrinsics.py", "arithmetic/portable/streams.py"):
        with (tmp_path / "samebits" / name).open("a") as file:
            file.write("\n")
        keys.append(key())
    assert keys[0] == machine_code.KEY
    assert len(set(keys)) == 4


@pytest.mark.parametrize(
    "train", [{"members": 1, "bins": 0}, {"model": "resmlp", "options": {"width": 8, "depth": 1}}]
)
def test_a_run_builds_a_reference_a_candidate_and_the_real_trainer(train, tmp_path, monkeypatch):
    made, make = [], Engine.trainer
    monkeypatch.setattr(Engine, "trainer", lambda e, *a, **k: made.append(e) or make(e, *a, **k))
    run_stages(CATALOG / "ionosphere", tmp_path, train={"epochs": 1, **train})
    assert [engine.is_compiled for engine in made] == [False, *["model" not in train] * 2]
