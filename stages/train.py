"""Train the model."""

from samebits.base.errors import explained
from stages import spare

with explained():  # Ctrl-C during torch's slow import, too
    spare.leave_for("stages.evaluate")
    from samebits.project.inputs import Inputs
    from samebits.project.stage import DECODED, FILTERED, LOCAL, RESULTS, stage

with stage("train") as (dataset, params):
    inputs = Inputs("train", dataset.name)
    from samebits.project.settings import Settings
    from samebits.train.stage import train

    settings = Settings.read(dataset, params)
    train(DECODED, FILTERED, settings, RESULTS, LOCAL / "checkpoints", inputs.require_unchanged)
