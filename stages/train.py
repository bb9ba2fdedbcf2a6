"""Train the model, in this process or in several."""

from samebits.dvc_tools.inputs import StageInputs
from samebits.pipeline.train.processes import launch, processes_to_start
from samebits.pipeline.train.settings import TrainSettings
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, FILTERED, LOCAL, RESULTS, stage

with stage("train") as (dataset, params):
    inputs, settings = StageInputs("train", dataset.name), Settings.read(dataset, params)
    chosen = TrainSettings.of(settings)
    if count := processes_to_start(chosen.shards):
        launch("stages.train", count)
    else:
        inputs.warn_of_undeclared_reads(chosen.model, LOCAL)
        from samebits.pipeline.train.stage import (
            train,
        )  # torch's import is slow, and may meet a Ctrl-C

        train(DECODED, FILTERED, settings, RESULTS, LOCAL / "checkpoints", inputs.require_unchanged)
