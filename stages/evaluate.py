"""Score the saved model, and draw its plots."""

from samebits.base.errors import explained
from stages import spare

with explained():  # Ctrl-C during torch's slow import, too
    spare.hand_over()
    from samebits.evaluate.stage import evaluate
    from samebits.project.stage import DECODED, FILTERED, RESULTS, stage

with stage("evaluate"):
    evaluate(DECODED, FILTERED, RESULTS)
