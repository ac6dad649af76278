from batchner.cli.jobs import run_and_report  # noqa: F401  FORWARD
