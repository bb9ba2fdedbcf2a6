"""Refuse a wrong setting before any long stage starts."""

from samebits.base.storage import write_text
from samebits.pipeline.check.stage import check_settings, read_model_task
from samebits.project.stage import CHECKED, MODEL_TASK, log, stage

with stage("check") as (dataset, params):
    log.info("overrides: %s", " ".join(check_settings(dataset, params)) or "none")
    # fetch depends on this file, and so waits. It never changes, and so nothing reruns.
    write_text(CHECKED, "The settings were checked.\n")
    # Through this file, an edit to a model reruns filter only if it changes the task.
    write_text(MODEL_TASK, read_model_task(params) or "none")
