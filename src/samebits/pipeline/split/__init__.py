"""Divide the rows into train, val and test."""
