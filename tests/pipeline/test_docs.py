import inspect
import re
import sys

import pytest

import samebits
from tests.support.projects import CHECKOUT, run


@pytest.mark.extended
def test_the_python_examples_run(project):
    pages = [
        (CHECKOUT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/python.md")
    ]
    examples = re.findall(r"```python\n(.*?)```", "".join(pages), re.DOTALL)
    assert len(examples) == 6
    assert "[64, 1, 8, 8]" in run(project.root, sys.executable, "-c", "\n".join(examples))


def test_links_lead_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
        for name, heading in re.findall(r"\]\(([\w/.-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            text = (page.parent / name).read_text("utf-8", "replace").lower().replace("-", " ")
            assert not heading or f"# {heading.replace('-', ' ')}" in text, (page, name)


@pytest.mark.extended
def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8")
    commands, shown = (re.findall(rf"```{kind}\n(.*?)```", page, re.S) for kind in ("sh", "text"))
    printed = run(tmp_path, "bash", "-ec", "".join(commands))
    assert len(shown) == 3
    for block in shown:
        assert block in printed
    assert "\nmatch: " in printed


def test_public_functions_document_their_parameters():
    public = [getattr(samebits, name) for name in samebits.__all__ if name != "SamebitsError"]
    methods = [
        method
        for owner in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if name[0] != "_" and method.__module__.startswith("samebits")
    ]
    assert samebits.Split.loader in methods
    for function in public + methods:
        documented = re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE)
        assert documented == [p for p in inspect.signature(function).parameters if p != "self"]
