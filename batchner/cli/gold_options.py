from batchner.cli.evaluate import (  # noqa: F401  FORWARD
    gold_options,
    read_and_report,
    take_gold_options,
)
