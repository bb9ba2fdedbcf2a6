"""Projects that each release's own `init` made, brought to this one."""

import json
import shutil
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.base.yaml12 import read_yaml
from samebits.scaffold import upgrade as upgrading
from samebits.scaffold.merging import _merge_values
from tests.compat.record import PLAIN_MODEL, check_out, write_raw_files
from tests.support.projects import CHECKOUT, STAGES, Project, run, stages_run

WEIGHTS = "results/model/weights.npz"
OWN_STAGE = """\
from samebits.project.stage import RESULTS, stage

with stage("size"):
    open("size.txt", "w").write(str(len((RESULTS / "model/weights.npz").read_bytes())))
"""


@pytest.fixture(scope="module")
def made_by(tmp_path_factory):
    @cache
    def made(release):
        folder = tmp_path_factory.mktemp(release)
        try:
            env = {"PYTHONPATH": str(check_out(release, folder / "release") / "src")}
        except subprocess.CalledProcessError:
            pytest.skip(f"this clone does not have {release}")
        run(folder, sys.executable, "-m", "samebits", "init", "study", env=env)
        return Project(folder / "study")

    return made


@pytest.fixture
def old(made_by, tmp_path):
    return made_by("b688904").copy(tmp_path / "study")


def edit(path, before, after):
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))


def contents(project):
    found = [p for p in project.root.rglob("*") if p.is_file() and ".git" not in p.parts]
    return {p: p.read_bytes() for p in found}, project.git("status", "--porcelain")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("release", "settings"),
    [
        ("23fa9ac", {"dataset": "homes", "train.model": "own"}),
        pytest.param("b688904", {"dataset": "homes"}, marks=pytest.mark.slow),
        ("583f6a2", {"dataset": "ionosphere"}),  # whose defaults changed in the next release
    ],
)
def test_a_project_is_upgraded_and_trains(made_by, release, settings, tmp_path):
    project = made_by(release).copy(tmp_path / "study")
    write_raw_files(tmp_path / "raw")
    own = {"PYTHONPATH": str(project / "src")}
    project.samebits("add", "homes", tmp_path / "raw/homes.csv", "--target", "sold", env=own)
    project.set(settings | {"train.epochs": 3})
    if "train.model" in settings:
        (project / "src/models/own.py").write_text(PLAIN_MODEL)
        (project / "stages/size.py").write_text(OWN_STAGE)
        stage = "-n", "size", "-d", "results/model", "-o", "size.txt", "python -m stages.size"
        project.dvc("stage", "add", *stage)
    project.dvc("repro")
    project.commit()
    weights, locked = (project / WEIGHTS).read_bytes(), project.locked()
    if release == "23fa9ac":
        assert "from release 0.3.0: dvc.yaml, stages/size.py\n" in project.samebits("audit")

    assert "Upgraded from samebits 0." in project.samebits("upgrade")
    assert set(stages_run(project.dvc("repro", "--force"))) >= set(STAGES)
    assert ((project / WEIGHTS).read_bytes() == weights) == (release == "23fa9ac")
    assert release == "583f6a2" or project.locked()["data/filtered"] == locked["data/filtered"]
    project.commit()
    assert "match" in project.samebits("audit")
    project.dvc("exp", "run", "-S", "train.model=resmlp", "-S", "split.fold=0", "check")


@pytest.mark.parametrize("release", ["583f6a2", "b688904", "23fa9ac"])
@pytest.mark.extended
def test_an_untouched_project_becomes_a_new_one_but_for_the_users_files(made_by, release, tmp_path):
    project, before = made_by(release).copy(tmp_path / "old/study"), made_by(release)
    assert len(project.samebits("upgrade").splitlines()) == 2  # no file is named
    run(tmp_path, sys.executable, "-m", "samebits", "init", "study")
    new = Project(tmp_path / "study")
    assert project.git("ls-files") == new.git("ls-files")
    assert not (project / "tests").exists()
    for name in new.git("ls-files").splitlines():
        is_users = name.startswith(("data/", "src/models", "dvc.lock")) and (before / name).exists()
        if name != "params.yaml":
            assert (project / name).read_bytes() == (
                (before if is_users else new) / name
            ).read_bytes()
    assert (
        read_yaml(project / "params.yaml")["train"].keys() - {"edition"}
        == read_yaml(new / "params.yaml")["train"].keys()
    )
    project.commit()
    assert "already" in project.samebits("upgrade")


def test_edits_are_kept_and_named(old):
    edit(old / "src/samebits/nn/mlp.py", "torch.relu(x)", "torch.relu(x).clamp(max=6)")
    edit(old / "src/samebits/base/cache.py", "import ", "import  ")  # no release has changed it
    edit(old / "src/samebits/base/storage.py", "Files that appear", "My files appear")
    edit(old / "pyproject.toml", '    "tabulate', '    "timm",\n    "tabulate')
    edit(old / "dvc.yaml", "      - src/models\n", "      - src/models\n      - notes.txt\n")
    edit(old / "src/models/cnn.py", "= 16", "= 24")
    edit(old / "README.md", "# samebits", "# Mine")
    edit(old / "docs/tables.md", "# Tables", "# My notes")
    edit(old / "params.yaml", "train:\n", "train:\n  edition: 1\n")
    (old / "tests/test_mine.py").write_text("from samebits.project.calls import git\n")
    (old / "tests/test_more.py").write_text("from tests.support import projects\n")
    (old / "Makefile").write_text((old / "Makefile").read_text() + "\npaper:\n\tlatexmk\n")
    (old / "src/samebits/commands/datasets.py").unlink()  # nor this
    shutil.rmtree(old / "data/catalog/norb")
    old.commit()
    printed = old.samebits("upgrade")
    assert [line.split()[4].strip(",") for line in printed.splitlines() if "kept your" in line] == [
        f"src/samebits/{name}.py" for name in ("base/cache", "base/storage", "nn/mlp")
    ]
    assert "params.yaml asks for edition 1" in printed
    assert "tests/test_mine.py uses samebits.project.calls" in printed
    assert "tests/test_more.py uses tests.support" in printed
    assert "left out your deleted src/samebits/commands/datasets.py" in printed
    for name, texts in {
        "Makefile": ["latexmk", "development.mk"],
        "src/models/mlp.py": ["clamp(max=6)", "def build"],
        "src/samebits/base/storage.py": ["My files appear", "def write_files"],
        "pyproject.toml": ['"timm"', '"tomlkit', 'name = "study"'],
        "dvc.yaml": ["notes.txt", "src/samebits/mode"],
        "src/models/cnn.py": ["= 24"],
        "README.md": ["# Mine"],
        "docs/tables.md": ["# My notes"],
    }.items():
        assert [text for text in texts if text not in (old / name).read_text()] == [], name
    assert "spare" not in (old / "dvc.yaml").read_text()
    assert not (old / "data/catalog/norb").exists()


@pytest.mark.parametrize(
    ("name", "before", "after", "commits", "message"),
    [
        ("params.yaml", "digits", "liver", False, "params.yaml has uncommitted changes"),
        ("src/samebits/train/runner.py", "1 << 26", "1 << 20", True, "runner.py: you edited it"),
        ("src/samebits/train/optimizers.py", "-80", "-70", True, "see src/samebits/pipeline/"),
        ("src/samebits/nn/layers.py", "2**16", "2**15", True, "layers.py: you edited it"),
        (
            "src/samebits/nn/mlp.py",
            "seed, place) for",
            "0, place) for",
            True,
            "is now src/models/mlp",
        ),
        ("stages/train.py", "spare.leave_for", "spare.x", True, "train.py: you and the release"),
        ("src/samebits/run/files.py", None, "mine = 1", False, "a new file of this name"),
        ("src/models/mlp.py", None, "mine = 1", True, "a new file of this name"),
        ("samebits.lock", None, '{"format_version": 1}', True, "damaged"),
        (
            "samebits.lock",
            None,
            '{"format_version": 1, "release": "0.10.0", "files": {}}',
            True,
            "Install a newer release",
        ),
    ],
)
def test_a_conflict_or_a_dirty_tree_changes_nothing(old, name, before, after, commits, message):
    if before:
        edit(old / name, before, after)
    else:
        (old / name).parent.mkdir(exist_ok=True)
        (old / name).write_text(after)
    if commits:
        old.commit()
    start = contents(old)
    assert message in old.samebits("upgrade", fails=True)
    assert contents(old) == start


def test_a_failure_part_of_the_way_is_undone(old):
    start = contents(old)
    (old / ".git/index.lock").touch()
    assert "index.lock" in old.samebits("upgrade", fails=True)
    assert contents(old) == start


def test_a_project_with_a_record_follows_a_later_release(tmp_path, monkeypatch):
    run(tmp_path, sys.executable, "-m", "samebits", "init", "study")
    project, files = Project(tmp_path / "study"), upgrading.build_project_files("study")
    assert "own copy" in project.samebits("upgrade", env={"PYTHONPATH": "src"}, fails=True)
    files["params.yaml"] = files["params.yaml"].replace(b"  lr:", b"  novel: 2\n  lr: 9")
    files["src/models/cnn.py"] = files["src/models/new.py"] = files["stages/split.py"] = b"# new\n"
    monkeypatch.setattr(upgrading, "build_project_files", lambda name: files)
    upgrading.upgrade_project(project.root)
    changed = project.git("status", "--porcelain").splitlines()
    assert changed == ["M  params.yaml", "A  src/models/new.py", "M  stages/split.py"]
    train = read_yaml(project / "params.yaml")["train"]
    assert (train["novel"], train["lr"]) == (None, None)


def test_a_clone_of_samebits_is_told_to_pull(project):
    assert "git pull" in project.samebits("upgrade", fails=True)


@pytest.mark.parametrize(
    ("name", "release"), [("0.1", "583f6a2"), ("0.2", "b688904"), ("0.3", "23fa9ac")]
)
def test_the_shipped_records_are_those_of_the_releases(made_by, name, release):
    record = json.loads((CHECKOUT / f"src/samebits/scaffold/releases/{name}.json").read_text())
    for line in (
        made_by(release).git("ls-files", "--stage", "src", "stages", "dvc.yaml").splitlines()
    ):
        _, blob, _, path = line.split()
        assert record["files"][path] == blob[:16]


TREES = st.dictionaries(
    st.sampled_from("abc"), st.integers(1, 3) | st.lists(st.integers(1, 3), unique=True)
)


@given(TREES, TREES, TREES, TREES)
def test_changes_to_different_keys_both_survive_a_merge(first, second, mine, theirs):
    both = _merge_values(
        {"x": first, "y": second}, {"x": mine, "y": dict(second)}, {"x": first, "y": theirs}
    )
    assert both == {"x": mine, "y": theirs}
