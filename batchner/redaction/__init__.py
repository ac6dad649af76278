"""Replacing personal data: what to hide, and what to write in its place."""
