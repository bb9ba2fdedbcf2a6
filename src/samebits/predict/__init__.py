"""`samebits predict`. It reads new data as Python's `predict` does, through api/raw_inputs.py."""
