"""Get a dataset's files and verify them. Archives stay packed."""
