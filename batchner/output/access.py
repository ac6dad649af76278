from batchner.output.files import Access  # noqa: F401  FORWARD
