"""Model files, saved models, and batches."""
