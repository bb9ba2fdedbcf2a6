"""Get and verify the dataset's source files."""

from samebits.pipeline.fetch.stage import fetch
from samebits.project.stage import RAW, stage

with stage("fetch") as (dataset, _):
    fetch(dataset, RAW)
