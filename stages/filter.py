"""Choose rows within each split, and fit the preprocessing."""

from dataclasses import replace

from samebits.pipeline.filter.stage import filter_rows
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, FILTERED, MODEL_TASK, SPLIT, stage

with stage("filter") as (dataset, params):
    task = MODEL_TASK.read_text()
    settings = replace(Settings.read(dataset, params), model_task=None if task == "none" else task)
    filter_rows(DECODED, SPLIT, settings, FILTERED)
