"""Labelled data in any of its usual formats, read as texts with character spans."""
