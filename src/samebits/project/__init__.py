"""A project on disk: its catalog, its settings, and the paths of its stages."""
