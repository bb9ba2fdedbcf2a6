"""Choose rows within each split, and fit the preprocessing."""

from dataclasses import replace

from samebits.filter.stage import filter_rows
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, FILTERED, MODEL_TASK, SPLIT, stage

with stage("filter") as (dataset, params):
    settings = replace(Settings.read(dataset, params), model_task=MODEL_TASK.read_text() or None)
    filter_rows(DECODED, SPLIT, settings, FILTERED)
