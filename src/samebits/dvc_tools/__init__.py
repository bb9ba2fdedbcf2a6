"""Locks, processes, copies of revisions, and calls of git and DVC. None can change an output."""
