"""`samebits audit`: compute a revision again, and compare every output. See docs/audit.md.

audit.py      goes through the stages; finding.py is its result, and causes.py explains a mismatch
revision.py   checks the revision out; pipeline.py reads its stages, and library.py its samebits
recompute.py  runs one stage, through run_stage.py; sitecustomize.py watches it from inside
spot.py       picks the parts of training for a spot check
outputs.py    says how an output differs from the claimed one, which stores.py fetches
"""
