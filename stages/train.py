"""Train the model."""

from samebits.dvc_tools.inputs import Inputs
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, FILTERED, LOCAL, RESULTS, stage

with stage("train") as (dataset, params):
    inputs = Inputs("train", dataset.name)
    from samebits.train.stage import train  # torch's import is slow, and may meet a Ctrl-C

    settings = Settings.read(dataset, params)
    train(DECODED, FILTERED, settings, RESULTS, LOCAL / "checkpoints", inputs.require_unchanged)
