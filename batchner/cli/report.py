from batchner.cli.results import report  # noqa: F401  FORWARD
