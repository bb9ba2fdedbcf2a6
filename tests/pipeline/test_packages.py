"""The two wheels, and the project that `init` makes."""

import json
import re
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
import torch
from packaging.requirements import Requirement

import samebits
from samebits.scaffold.project_files import COPIED
from tests.support.projects import CHECKOUT, Project, run


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each one's unpacked folder."""
    found = {}
    for name, source in (("full", CHECKOUT), ("skinny", CHECKOUT / "packaging/skinny")):
        found[name] = out = tmp_path_factory.mktemp(name)
        run(source, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", out)
        with zipfile.ZipFile(next(out.glob(f"*-{samebits.__version__}-*.whl"))) as wheel:
            wheel.extractall(out)
    return found


def test_both_wheels_hold_the_same_files(wheels):
    full, skinny = (
        {p.relative_to(site): p.read_bytes() for p in site.glob("samebits/**/*") if p.is_file()}
        for site in wheels.values()
    )
    assert full == skinny
    assert all((wheels["full"] / "samebits/_project" / name).exists() for name in (*COPIED, "docs"))


@pytest.mark.extended
def test_the_skinny_package_runs_the_mode_and_says_what_the_rest_needs(wheels, tmp_path):
    (skinny,) = metadata.distributions(path=[str(wheels["skinny"])])
    wanted, allowed = list(skinny.requires), {"samebits"}
    assert sorted(Requirement(line).name for line in wanted) == [
        "llvmlite",
        "numpy",
        "platformdirs",
        "torch",
    ]
    for required in map(Requirement, wanted):
        if not required.marker or required.marker.evaluate({"extra": ""}):
            allowed.add(metadata.distribution(required.name).name)
            wanted += metadata.requires(required.name) or []
    packages = metadata.packages_distributions()
    absent = [name for name, owners in packages.items() if allowed.isdisjoint(owners)]
    assert {"dvc", "yaml", "typer", "tqdm", "pydantic"} <= set(absent)
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({absent!r}))"
    )

    def python(*arguments, **options):
        env = {"PYTHONPATH": f"{tmp_path}:{wheels['skinny']}"}
        return run(tmp_path, sys.executable, *arguments, env=env, **options)

    code = (
        "import samebits, torch\n"
        "with samebits.exact(0, 2): print(samebits.digest(torch.nn.Linear(3, 2)))\n"
        "try: samebits.load\nexcept ImportError as error: print(error)"
    )
    digest, advice = python("-c", code).splitlines()
    with samebits.exact(0, 2):
        assert digest == samebits.digest(torch.nn.Linear(3, 2))
    assert "install samebits itself" in advice
    (tmp_path / "a.py").write_text("import torch; torch.save(torch.randn(3), 'a.pt')")
    python("-m", "samebits", "run", "--receipt", "a.json", "a.py")
    assert "its files (1)" in python("-m", "samebits", "run", "--check", "a.json")
    assert "install samebits itself" in python("-m", "samebits", "init", "new", fails=True)
    assert python("-m", "samebits", "--version") == f"samebits {samebits.__version__}\n"


def test_a_new_project_holds_the_pipeline_the_library_and_its_manual(tmp_path):
    run(tmp_path, sys.executable, "-m", "samebits", "init", "My Study!")
    made = Project(tmp_path / "My Study!")
    tracked = made.git("ls-files").splitlines()
    assert {name.split("/")[0] for name in tracked if "/" in name} == {
        ".dvc",
        "data",
        "docs",
        "src",
        "stages",
    }
    assert (made / "README.md").read_text().startswith("# My-Study\n")
    marked = made.git("ls-files", ":(attr:linguist-generated)").split()
    assert marked and marked == made.git("ls-files", "src/samebits", "docs/samebits").split()
    pages = [made / "README.md", *made.root.glob("docs/samebits/*.md")]
    links = {
        p.parent / x for p in pages for x in re.findall(r"\]\(([\w/.-]+)", p.read_text("utf-8"))
    }
    assert made / "docs/samebits/tutorial.md" in links
    assert [link for link in links if not link.exists()] == []
    declared, ours = (tomllib.loads((p / "pyproject.toml").read_text()) for p in (made, CHECKOUT))
    assert declared["project"]["name"] == "My-Study"
    assert declared["project"]["dependencies"] == ours["project"]["dependencies"]

    record = json.loads((made / "samebits.lock").read_text())
    assert record["release"] == samebits.__version__
    in_git = [line.split(maxsplit=3) for line in made.git("ls-files", "--stage").splitlines()]
    assert record["files"] == {p: id[:16] for _, id, _, p in in_git if p != "samebits.lock"}
    run(made.root, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    assert "already" in made.samebits("upgrade")
    assert made.git("status", "--porcelain") == ""


def test_the_changelog_and_the_citation_have_this_version():
    assert f"\n## {samebits.__version__}\n" in (CHECKOUT / "CHANGELOG.md").read_text("utf-8")
    assert f"\nversion: {samebits.__version__}\n" in (CHECKOUT / "CITATION.cff").read_text("utf-8")
