"""Choose rows within each split, and fit the preprocessing on the training rows kept."""
