from batchner.cli.terminal import Command  # noqa: F401  FORWARD
