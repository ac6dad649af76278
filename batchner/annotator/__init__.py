"""Texts in, entities out. Nothing is imported here, so that a light module stays light."""
