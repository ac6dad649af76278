"""Named-entity recognition over document corpora."""
