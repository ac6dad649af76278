from batchner.learn.gold.examples import UNIT_COLUMN  # noqa: F401  FORWARD
