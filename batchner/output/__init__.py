"""The output on disk: parts, their footers, rejects and the state kept beside them."""
