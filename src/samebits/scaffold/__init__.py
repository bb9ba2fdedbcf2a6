"""Make and maintain a project: `samebits init`, `upgrade`, `pin` and `recover`."""
