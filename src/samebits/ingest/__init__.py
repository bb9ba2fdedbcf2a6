"""What `add`, `load` and the estimators infer from a user's data."""
