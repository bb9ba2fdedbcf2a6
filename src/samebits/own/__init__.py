"""A user's own project and data: start one, add a dataset, and take the model away."""
