"""Decode the source files to arrays."""

from samebits.pipeline.decode.stage import decode
from samebits.project.settings import Settings
from samebits.project.stage import DECODED, RAW, stage

with stage("decode") as (dataset, params):
    decode(dataset, RAW, Settings.read(dataset, params), DECODED)
