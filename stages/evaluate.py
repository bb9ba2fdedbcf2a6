"""Score the saved model, and draw its plots."""

from samebits.project.stage import DECODED, FILTERED, RESULTS, stage

with stage("evaluate"):
    from samebits.pipeline.evaluate.stage import evaluate

    evaluate(DECODED, FILTERED, RESULTS)
