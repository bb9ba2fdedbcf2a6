"""`samebits compare`: runs.py reads experiments, groups.py groups them, the rest show them."""
