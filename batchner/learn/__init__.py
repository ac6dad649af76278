"""Labelled data, scoring and training."""
