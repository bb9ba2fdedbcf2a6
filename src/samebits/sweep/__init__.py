"""`samebits sweep`: run many experiments, here or on a Dask cluster. It starts in sweep.py."""
