from batchner.cli.results import show  # noqa: F401  FORWARD
