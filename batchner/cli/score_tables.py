from batchner.cli.evaluate import print_scores  # noqa: F401  FORWARD
