"""Train the model."""

from samebits.base.errors import explained
from stages import spare

with explained():  # Ctrl-C during torch's slow import, too
    spare.leave_for("stages.evaluate")
    from samebits.project.settings import Settings
    from samebits.project.stage import DECODED, FILTERED, LOCAL, RESULTS, stage
    from samebits.train.stage import train

with stage("train") as (dataset, params):
    train(DECODED, FILTERED, Settings.read(dataset, params), RESULTS, LOCAL / "checkpoints")
