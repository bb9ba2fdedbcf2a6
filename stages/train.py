"""Train the model."""

from samebits.dvc_tools.inputs import Inputs
from samebits.project.catalog import BUILT_IN
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, FILTERED, LOCAL, RESULTS, stage
from samebits.train.settings import TrainSettings

with stage("train") as (dataset, params):
    inputs, settings = Inputs("train", dataset.name), Settings.read(dataset, params)
    if (model := TrainSettings.of(settings).model) != BUILT_IN:
        inputs.warn_of_others(model, LOCAL)
    from samebits.train.stage import train  # torch's import is slow, and may meet a Ctrl-C

    train(DECODED, FILTERED, settings, RESULTS, LOCAL / "checkpoints", inputs.require_unchanged)
