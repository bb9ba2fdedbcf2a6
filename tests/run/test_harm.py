"""A check changes none of the checker's files, and a receipt holds no secret."""

import signal
import subprocess
import sys

import pytest

from samebits.run.guard import guard_command
from tests.support.machines import without_sandbox

pytestmark = pytest.mark.extended
guarded = pytest.mark.skipif(not guard_command([]), reason="this system has no sandbox")

WRITES = """
import os, pathlib, sys
tag = os.environ["TAG"]
os.system(f"rm -rf out && mkdir out && echo {tag} > out/by_shell")
open("linked.csv", "a").write(tag)
os.makedirs("runs/a", exist_ok=True)
os.symlink(os.path.abspath("runs/a"), "latest")
open("latest/score", "w").write(tag)
(home := pathlib.Path.home() / ".myproject").mkdir(exist_ok=True)
(home / "model").write_text(tag)
open(sys.argv[1], "w").write(tag)
"""


def test_writes_by_shells_through_links_into_the_home_and_to_absolute_paths(
    folder, author, tmp_path
):
    folder.write("../store/all.csv", "old")
    (folder.root / "linked.csv").symlink_to(tmp_path / "store/all.csv")
    folder.record(WRITES, tmp_path / "elsewhere", env=author | {"TAG": "first"})
    folder.write("out/notes", "mine")
    assert folder.check(env=author | {"TAG": "first"}).startswith("match: ")
    verdict = folder.check(env=author | {"TAG": "second"}, status=1)
    for name in ("out/by_shell", "all.csv", "runs/a/score", ".myproject/model", "elsewhere"):
        assert f"{name} is not what the receipt records" in verdict


@guarded
@pytest.mark.parametrize(
    "act", ["echo x > $F", "rm $F", "mv $F $F.old", "truncate -s 0 $F", "chmod 0 $F", "touch $F"]
)
def test_a_program_cannot_change_a_file_outside_the_check(folder, act):
    folder.write("mine", "precious")
    folder.record(f"import os\nos.environ.get('F') and os.system({act!r})\nprint('done')")
    mode = (mine := folder.root / "mine").stat().st_mode
    assert f"tried to write {mine}" in folder.check(env={"F": str(mine)}, status=3)
    assert mine.stat().st_mode == mode


@guarded
def test_the_guard_alone_allows_only_its_folders(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "mine").write_text("precious")
    acts = "ln -s ../mine link; echo x > link; rm ../mine; mkdir ../new; echo x > made"
    command = [*guard_command([str(tmp_path / "own")]), "sh", "-c", acts]
    subprocess.run(command, cwd=tmp_path / "own", check=True, capture_output=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["link", "made", "mine", "own"]
    assert (tmp_path / "mine").read_text() == "precious"


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Linux's calls")
def test_a_system_with_no_sandbox_asks_before_a_program_starts(folder, tmp_path):
    bare = {"preexec_fn": without_sandbox}
    script = """
        import os, sys, pyarrow, pyarrow.parquet
        with pyarrow.OSFile("raw", "wb") as file:
            file.write(open("data", "rb").read())
        open(sys.argv[1], "w").write("far")
        if sys.argv[2:]:
            os.system("rm -rf out; mkdir out; echo 1 > out/score")
        """
    folder.write("data", "rows")
    folder.record(script, far := tmp_path / "far", **bare)
    assert set(folder.receipt()["outputs"]) == {"raw", str(far)}
    assert folder.check(**bare).startswith("match: ")
    folder.record(script, far, "shell", **bare)
    assert "--unguarded" in folder.check(status=3, **bare)
    assert "out/score" in folder.check("--unguarded", **bare)
    assert folder.check().startswith("match: ")


def test_an_interrupted_check_gives_no_verdict_and_leaves_nothing(folder, tmp_path_factory):
    folder.record("import os, time\nprint('ready')\ntime.sleep(int(os.environ.get('WAIT', 0)))")
    variables = {"WAIT": "99", "TMPDIR": str(temp := tmp_path_factory.mktemp("t"))}
    with folder.start("--check", "receipt.json", env=variables) as process:
        while process.stderr.readline() not in ("ready\n", ""):
            pass
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stdout.read()) == (3, "could not check: interrupted\n")
    assert not list(temp.iterdir())


def test_no_secret_is_stored(folder):
    script = "import os\nprint(os.environ['HF_TOKEN'], open('.env').read())\nopen('ran', 'w')"
    folder.write(".env", "KEY=s3cr3t-two")
    folder.record(script, "--hf-token=s3cr3t-one", status=1)
    assert "environment variable" in folder.said and "s3cr3t" not in folder.said
    assert not (folder.root / "ran").exists()
    folder.record(script, "--max-tokens", 50, env={"HF_TOKEN": "s3cr3t-one"})
    assert "s3cr3t" not in str(folder.receipt())
    folder.write("state.json", "hf_" + "s3cr3t" * 6)
    folder.record("open('.env', 'a').write('#'), open('state.json', 'a').write('#')")
    assert "may hold a credential" in folder.said
    assert not list(folder.root.glob("receipt.json.inputs/*"))
