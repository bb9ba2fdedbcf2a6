"""`samebits compare`: runs.py reads experiments, groups.py groups them, and the rest show them."""
