from batchner.cli.results import export  # noqa: F401  FORWARD
