from batchner.text.breaks import sentence_starts  # noqa: F401  FORWARD
