"""add, run, predict and report, as a user types them."""

import csv
import html
import re
import secrets
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_wine

import samebits
from samebits.base.yaml12 import read_yaml
from tests.support.datasets import noise
from tests.support.projects import STAGES, run, stages_run
from tests.support.server import answer

pytestmark = pytest.mark.extended

LABELS = ["<b>bold</b>", "=1+1", "Grüner"]


@pytest.fixture
def wine(tmp_path):
    table = load_wine(as_frame=True).frame
    table["target"] = np.array(LABELS)[table["target"]]
    table.insert(0, "bottle id", range(len(table)))
    table.to_csv(tmp_path / "my wine.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    return tmp_path / "my wine.csv"


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_table_takes_four_commands(project, wine):
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    printed = project.samebits("add", "wine", wine, "--target", "Target", env=ascii_only)
    assert "task: classify 'target' into 3 classes" in printed
    assert re.search(r"bottle id +ignore +left out", printed)
    project.dvc("exp", "run", "-S", "dataset=wine")
    project.samebits("predict", "results/model", wine, "-o", "out.csv")
    project.samebits("report")

    lines, rows = read_csv(project / "out.csv"), np.load(project / "data/filtered/test.npy")
    spelled = np.array(["<b>bold</b>", "'=1+1", "Grüner"])[load_wine().target]
    accuracy = np.mean([lines[row]["prediction"] == spelled[row] for row in rows])
    assert accuracy == project.json("results/metrics.json")["test"]["accuracy"]
    assert sum(float(lines[0][f"probability_{label}"]) for label in LABELS) == pytest.approx(1)

    page = (project / "report.html").read_text(encoding="utf-8")
    assert html.escape(LABELS[0]) in page
    assert LABELS[0] not in page + (project / "results/plots/confusion.svg").read_text("utf-8")
    assert "random forest" in page
    (experiment,) = project.experiments().values()
    assert f"samebits audit {experiment}<" in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}

    data = project / "data/catalog/wine/source/wine.csv"
    project.commit()
    assert "wine.csv\n" not in project.git("log", "--all", "--name-only")
    data.write_bytes(data.read_bytes().replace(b"14,23", b"14,24"))
    assert "out of date" in project.samebits("report", fails=True)
    assert stages_run(project.dvc("exp", "run", "--temp", "decode")) == STAGES[:2]


def test_a_folder_of_images(project, tmp_path):
    for k in range(24):
        folder = tmp_path / "pets" / ["cat", "dog"][k % 2]
        folder.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(noise(20 + k, 30, 3, seed=k)).convert(
            ["RGB", "L", "RGBA", "P"][k % 4]
        )
        image.save(folder / f"{k}.{'jpg' if k % 4 == 0 else 'PNG'}")
    (folder / ".DS_Store").touch()
    assert "images: 3x32x32" in project.samebits("add", "pets", tmp_path / "pets")
    project.dvc("exp", "run", "-S", "dataset=pets")
    project.samebits("predict", "results/model", tmp_path / "pets", "-o", "out.csv")

    test, lines = samebits.load_outputs("test", project=project.root), read_csv(project / "out.csv")
    expected = samebits.load_model(project / "results/model")(test.x).double().softmax(1)[:, 0]
    assert [lines[row]["file"][:3] for row in test.rows] == [test.classes[y] for y in test.y]
    assert [float(lines[row]["probability_cat"]) for row in test.rows] == pytest.approx(
        expected.tolist()
    )


def test_a_url_is_pinned_and_openml_names_its_target(project, server):
    rows = "".join(f"{k},{k % 7},{k * 1.5}\n" for k in range(30))
    server.files["/t.csv?raw=1"] = f"serial,x,y\n{rows}".encode()
    assert "regress 'y'" in project.samebits(
        "add", "web", f"{server.url}/t.csv?raw=1", "--target", "y"
    )
    project.set({"dataset": "web"})
    project.dvc("repro", "fetch")
    assert len(server.requests) == 1
    server.files["/t.csv?raw=1"] += b"30,1,2\n"
    cold = {"SAMEBITS_CACHE": str(project / "cold")}
    assert "wrong checksum" in project.dvc("repro", "--force", "fetch", env=cold, fails=True)

    header = "".join(f"@attribute {name} real\n" for name in ("serial", "x", "y"))
    identifier = "<oml:row_id_attribute>serial</oml:row_id_attribute>"
    server.add_openml(61, f"@relation r\n{header}@data\n{rows}".encode(), "y", identifier)
    project.samebits("add", "listed", "openml:61")
    defaults = read_yaml(project / "data/catalog/listed/defaults.yaml")
    assert (defaults["target"], defaults["decode"]["table"]["columns"]["serial"]) == ("y", "ignore")


@pytest.mark.parametrize(("user", "query"), [("ada:{}@", ""), ("", "?X-Amz-Signature={}")])
def test_a_urls_credentials_reach_no_file_and_no_message(project, server, user, query):
    secret = secrets.token_hex()  # a project holds this file too
    user, query = user.format(secret), query.format(secret)
    url = server.url.replace("://", f"://{user}") + "/t.csv" + query
    said = project.samebits("add", "web", url, "--target", "y", fails=True)
    assert "404" in said
    rows = "".join(f"{k % 7},{k * 1.5}\n" for k in range(30))
    server.files[f"/t.csv{query}"] = f"x,y\n{rows}".encode()
    server.faults[f"/t.csv{query}"] = [answer(503)]
    said += project.samebits("add", "web", url, "--target", "y")
    assert secret not in said
    files = [path for path in project.root.parent.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes() + bytes(path)]
    server.files.clear()
    project.set({"dataset": "web"})
    project.dvc("repro", "fetch")
    assert (project / "data/raw/web.csv").read_text() == f"x,y\n{rows}"


def test_groups_stay_together(project, tmp_path):
    table = pd.DataFrame({"patient": np.arange(200) // 5, "x": noise(200), "y": noise(200) % 2})
    table.to_parquet(tmp_path / "t.parquet")
    project.samebits("add", "visits", tmp_path / "t.parquet", "--target", "y", "--group", "patient")
    splits = [samebits.load(project / "data/catalog/visits", s) for s in ("train", "val", "test")]
    assert sum(len(set((split.rows // 5).tolist())) for split in splits) == 40
    assert (splits[0].x.shape[1], splits[0].classes) == (1, ["0", "1"])


def test_a_refused_add_leaves_nothing(project, wine):
    for arguments, message in [
        (["../up", wine, "--target", "target"], "cannot name a dataset"),
        (["1e5", wine, "--target", "target"], "cannot name a dataset"),
        (["digits", wine, "--target", "target"], "exists"),
        (["wine", "absent.csv"], "does not exist"),
        (["wine", wine], "--target"),
        (["wine", wine, "--target", "targt"], "Did you mean target"),
        (["wine", wine, "--target", "target", "--task", "regress"], "holds names"),
        (["wine", wine, "--target", "target", "--type", "hue=colour"], "'number', 'date'"),
    ]:
        assert message in project.samebits("add", *arguments, fails=True)
    assert project.git("status", "--porcelain") == ""


def test_an_installed_wheel_starts_a_project_with_the_same_weights(project, tmp_path):
    run(project.root, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    code = "import samebits; print(samebits.__file__, len(samebits.load('ionosphere')))"
    assert run(tmp_path, sys.executable, "-c", code, env=env).endswith(
        "site/samebits/__init__.py 196\n"
    )

    run(tmp_path, sys.executable, "-m", "samebits", "init", "new one", env=env)
    made = type(project)(tmp_path / "new one")
    assert stages_run(made.dvc("repro", env=env)) == STAGES
    assert made.git("status", "--porcelain") == ""
    assert made.locked() == project.locked()
    assert "not empty" in made.samebits("init", ".", env=env, fails=True)


def test_force_replaces_an_entry_only_with_one_that_works(project, wine):
    folder = project / "data/catalog/wine"
    project.samebits("add", "wine", wine, "--target", "target")
    project.commit()
    again = ["add", "wine", folder / "source/wine.csv", "--force", "--target"]
    assert "no column" in project.samebits(*again, "colour", fails=True)
    assert project.git("status", "--porcelain") == ""
    project.samebits(*again, "hue")
    assert read_yaml(folder / "defaults.yaml")["target"] == "hue"
    assert (folder / "source/wine.csv").read_bytes() == wine.read_bytes()
    assert project.git("status", "--porcelain") == "M  data/catalog/wine/defaults.yaml\n"
