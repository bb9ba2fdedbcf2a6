"""`samebits export`: a trained model for other runtimes."""
