"""What `samebits add` and a short training do with a user's file, in this process."""

import tempfile
from pathlib import Path

import samebits
from samebits.ingest.draft import AddOptions, draft_entry
from samebits.ingest.infer import Roles
from samebits.readers.settings import TableSettings
from tests.support.datasets import run_stages


def write(folder, content, name="my table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lines(header, rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def added(path, target="y", group=None, **table):
    """The draft of a catalog folder. `table` holds keys of decode.table."""
    scratch = Path(tempfile.mkdtemp(dir=path.parent))
    return draft_entry(
        "own", str(path), AddOptions(Roles(target, group), TableSettings(**table)), scratch
    )


def types(made):
    return made.defaults["decode"]["table"]["columns"]


def trained(dataset, epochs=1, **params):
    """The folder of a small model of a catalog folder."""
    out = Path(tempfile.mkdtemp(dir=dataset.parent))
    run_stages(dataset, out, train={"epochs": epochs, "hidden": [16], "dropout": 0.0}, **params)
    return out / "results/model"


def model_of(path, target="y", epochs=1, **table):
    return samebits.load_model(trained(added(path, target, **table).folder, epochs))
