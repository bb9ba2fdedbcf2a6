"""Divide the rows into train, val and test."""

from samebits.pipeline.split.stage import split
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, SPLIT, stage

with stage("split") as (dataset, params):
    split(DECODED, Settings.read(dataset, params), SPLIT)
