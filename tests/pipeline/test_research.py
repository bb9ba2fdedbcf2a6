"""Pretrained weights and learned codes, through real DVC and a hub on loopback."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import samebits
from tests.support.datasets import noise, squares
from tests.support.machines import ALL_AT_ONCE, lesser
from tests.support.projects import stages_run

pytestmark = pytest.mark.extended

BACKBONE = "test_resnet.r160_in1k"
OTHER_MACHINE = ALL_AT_ONCE | lesser("haswell")
FROM_A_URL = """
import numpy, torch

def build(inputs, outputs):
    model = torch.nn.Linear(inputs[0], outputs)
    model.bias.data += torch.hub.load_state_dict_from_url("{}/bias.pt")["bias"]
    model.bias.data += float(numpy.loadtxt("prior.txt"))
    open("src/models/sizes.json").close()
    return model
"""


def caches(folder, hub):
    return {"HF_HOME": str(folder), "TORCH_HOME": str(folder), "HF_ENDPOINT": hub.url}


def test_a_fine_tuned_model_travels_without_its_hub(project, server, tmp_path):
    import timm
    from safetensors.torch import save

    weights = timm.create_model(BACKBONE).state_dict()
    server.files[f"/timm/{BACKBONE}/resolve/main/model.safetensors"] = save(weights)
    for number, pixels in enumerate(noise(24, 16, 16, 3)):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    project.samebits("add", "photos", tmp_path / "photos")
    options = {"backbone": BACKBONE, "freeze": True}
    project.set({"dataset": "photos", "train.model": "finetune", "train.options": options})
    assert "Pinned" in project.samebits("pin", "finetune", env=caches(tmp_path / "mine", server))
    server.files.clear()
    server.requests.clear()
    assert "samebits pin" not in project.dvc("repro", env=caches(tmp_path / "mine", server))
    with np.load(project / "results/model/weights.npz") as stored:
        assert np.array_equal(stored["backbone.conv1.0.weight"], weights["conv1.0.weight"])
    project.dvc("remote", "add", "--default", "storage", tmp_path / "storage")
    project.commit()
    project.dvc("push")

    clone, env = project.clone(tmp_path / "clone"), caches(tmp_path / "theirs", server)
    printed = clone.samebits("audit", env=env | OTHER_MACHINE)
    assert ("\nmatch: " in printed, " reads " in printed, "read outside" in printed) == (1, 0, 0)
    clone.dvc("pull")
    moved = shutil.move(clone / "results/model", tmp_path / "moved")
    shutil.rmtree(clone / "data/pretrained/finetune")
    clone.samebits("predict", moved, tmp_path / "photos", "-o", "out.csv", env=env)
    assert len((clone / "out.csv").read_text().splitlines()) == 25
    assert server.requests == []
    assert not [*tmp_path.glob("mine/hub"), *tmp_path.glob("theirs/hub")]


def test_what_a_model_reads_untracked_is_named(project, server, tmp_path, monkeypatch):
    torch.save({"bias": torch.ones(())}, stored := io.BytesIO())
    server.files["/bias.pt"] = stored.getvalue()
    (project / "src/models/own.py").write_text(FROM_A_URL.format(server.url))
    (project / "src/models/sizes.json").write_text("{}")
    (project / "prior.txt").write_text("0.5")
    project.set({"train.model": "own"})
    env = caches(tmp_path / "mine", server)
    printed, unpinned = project.dvc("repro", env=env), project.json("results/metrics.json")
    assert "Run `samebits pin own`" in printed
    assert printed.count("is not saved with the model, as") == printed.count("sizes.json") == 1
    assert printed.count("which no stage tracks") == printed.count("own reads prior.txt") == 1

    project.samebits("pin", "own", env=env)
    printed = project.dvc("repro", env=env)
    assert (stages_run(printed), "samebits pin" in printed) == (["train", "evaluate"], False)
    assert project.json("results/metrics.json") == unpinned
    monkeypatch.chdir(project.root)
    shutil.move(project / "data/pretrained/own", tmp_path / "aside")
    with pytest.raises(samebits.SamebitsError, match="may hold code"):
        samebits.load_model("results/model")
    shutil.move(tmp_path / "aside", project / "data/pretrained/own")

    server.files["/other/new.pt"] = stored.getvalue()
    (project / "src/models/own.py").write_text(
        FROM_A_URL.format(server.url).replace("bias.pt", "other/new.pt")
    )
    assert "`samebits pin own` again" in project.dvc("repro", env=env, fails=True)
    assert server.hits("/other/new.pt") == []


@pytest.mark.slow
def test_a_vae_learns_codes_that_are_the_same_everywhere(project, tmp_path):
    project.samebits("add", "squares", squares(tmp_path / "squares.npz"), "--task", "reconstruct")
    vae = ("exp", "run", "-S", "dataset=squares", "-S", "train.model=vae")
    project.dvc(*vae, "-S", "++train.options.width=16", "-S", "train.lr=1e-12")
    untrained = project.json("results/metrics.json")["test"]
    project.dvc(
        *vae, "-S", "train.lr=0.002", "-S", "train.epochs=20", "-S", "++train.options.beta=2"
    )
    scores, locked = project.json("results/metrics.json")["test"], project.locked()
    assert scores["mig"] > untrained["mig"] + 0.1
    assert min(scores["linear_x"], scores["linear_y"]) > 0.9
    project.dvc("repro", "--force", "--single-item", "evaluate", env=OTHER_MACHINE)
    assert project.locked() == locked
    assert " mig " in project.samebits("compare", "--metric", "mig")
    project.samebits("report")
    assert (project / "report.html").read_text().count('<img alt="traversals"') == 1

    predict = ("predict", "results/model", tmp_path / "squares.npz", "--codes", "-o", "codes.csv")
    project.samebits(*predict, env=OTHER_MACHINE)
    written = np.loadtxt(project / "codes.csv", np.float32, delimiter=",", skiprows=1)
    model = samebits.load_model(project / "results/model")
    assert np.array_equal(written, model.encode(tmp_path / "squares.npz"))
