"""Divide the rows into train, val and test."""

from samebits.settings import Settings
from samebits.split.stage import split
from stages.project import DECODED, SPLIT, stage

with stage("split") as (dataset, params):
    split(DECODED, Settings.read(dataset, params), SPLIT)
