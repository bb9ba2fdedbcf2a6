"""Score the saved model, and draw its plots."""

from stages import spare

spare.hand_over()

from samebits.project.stage import DECODED, FILTERED, RESULTS, stage  # noqa: E402

with stage("evaluate"):
    from samebits.evaluate.stage import evaluate

    evaluate(DECODED, FILTERED, RESULTS)
