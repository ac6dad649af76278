"""Models as finders: what all kinds share, and all that a tagger needs."""
