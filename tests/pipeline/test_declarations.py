"""What each stage imports and reads lies within what dvc.yaml declares."""

import ast
import json
import re
import sys

import pytest

from samebits.base.storage import CLUTTER
from samebits.base.yaml12 import read_yaml
from samebits.dvc_tools.overrides import flatten
from samebits.pipeline.check.stage import SECTIONS
from samebits.pipeline.train import checkpoint
from tests.support.imports import imported_files
from tests.support.projects import CHECKOUT, STAGES, run

DECLARED = read_yaml(CHECKOUT / "dvc.yaml")["stages"]
TRACED = """
import json, os, runpy, sys
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
runpy.run_module("stages." + sys.argv[1])
print(json.dumps([sorted(map(os.path.relpath, opened)), sorted(sys.modules)]))
"""


def within(path, declared):
    return any(f"{path}/".startswith(f"{name}/") for name in declared)


@pytest.mark.parametrize("stage", DECLARED)
def test_imports_are_declared(stage):
    script = (CHECKOUT / f"stages/{stage}.py").read_text()
    modules = re.findall(r"from (samebits\S+) import", script)
    found = {file.relative_to(CHECKOUT).as_posix() for m in modules for file in imported_files(m)}
    assert f"src/samebits/pipeline/{stage}/stage.py" in found
    assert ("src/samebits/readers/formats/norb.py" in found) == (stage == "decode")
    found -= {name for name in found if len(ast.parse((CHECKOUT / name).read_text()).body) < 2}
    deps = DECLARED[stage]["deps"]
    assert [name for name in found if not within(name, [*deps, "src/samebits/dvc_tools"])] == []
    library = [dep for dep in deps if dep.startswith("src/samebits")]
    assert [dep for dep in library if not any(within(name, [dep]) for name in found)] == []


def test_code_that_cannot_change_an_output_makes_no_stage_stale(project):
    for name in ("dvc_tools", "commands", "api", "ingest", "verify", "audit", "reports", "run"):
        for path in (project / "src/samebits" / name).rglob("*.py"):
            path.write_text(path.read_text() + "# edited\n")
    assert json.loads(project.dvc("status", "--json")) == {}
    (project / "src/samebits/mode/safe.py").write_text("# edited\n")
    assert set(json.loads(project.dvc("status", "--json"))) == {"train", "evaluate"}


def poisoned(values, declared, prefix=""):
    """`values` with every undeclared setting replaced by one that no stage could use."""
    return {
        key: value
        if prefix + key in declared
        else poisoned(value, declared, f"{key}.")
        if isinstance(value, dict)
        else ["poison"]
        for key, value in values.items()
    }


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.extended
def test_params_and_files_read_are_declared(project, stage):
    declared, defaults = DECLARED[stage], "data/catalog/ionosphere/defaults.yaml"
    entries = declared.get("params", [])
    keys = {
        "params.yaml": ["dataset", *(entry for entry in entries if isinstance(entry, str))],
        defaults: [key for e in entries if isinstance(e, dict) for key in next(iter(e.values()))],
    }
    for name, allowed in keys.items():
        (project / name).write_text(json.dumps(poisoned(read_yaml(project / name), allowed)))

    output = run(project.root, sys.executable, "-c", TRACED, stage)
    opened, modules = json.loads(output.splitlines()[-1])
    outputs = declared["outs"] + declared.get("metrics", [])
    inputs = [dep.replace("${dataset}", "ionosphere") for dep in declared["deps"]] + [defaults]
    touched = [name.replace(".partial", "") for name in opened if within(name, ["data", "results"])]
    assert touched
    assert [name for name in touched if not within(name, inputs + outputs)] == []
    assert ("torch" in modules) == (stage in ("train", "evaluate"))
    assert not {"sklearn", "torchvision", "torch._dynamo", "matplotlib", "dvc"} & set(modules)
    project.git("checkout", "--", ".")
    assert json.loads(project.dvc("status", "--json")) == {}


def test_a_checkpoint_is_named_by_all_the_library_that_train_depends_on(monkeypatch, tmp_path):
    hashed = []
    monkeypatch.setattr("samebits.project.catalog.tree_digest", hashed.append)
    checkpoint.Checkpoints(tmp_path)
    library = [name for name in DECLARED["train"]["deps"] if name.startswith("src/samebits/")]
    assert sorted(library) == sorted(folder.relative_to(CHECKOUT).as_posix() for folder in hashed)


def test_train_is_not_given_the_test_rows():
    assert not within("data/filtered/test.npy", DECLARED["train"]["deps"])


def test_dvc_and_git_ignore_the_clutter_that_digests_do():
    for name in (".dvcignore", ".gitignore"):
        patterns = {line.strip("\\/") for line in (CHECKOUT / name).read_text().splitlines()}
        assert patterns >= set(CLUTTER)


def test_params_yaml_and_the_docs_list_every_key():
    keys = {f"{section.name}.{key}" for section in SECTIONS for key in section.model_fields}
    listed = set(flatten(read_yaml(CHECKOUT / "params.yaml")))
    assert listed == keys - {"decode.table", "train.edition"} | {"dataset", "target"}
    manual = (CHECKOUT / "docs/settings.md").read_text(encoding="utf-8")
    assert [key for key in keys | listed if f"`{key}`" not in manual] == []
