from batchner.output.footer import ENTITIES, WORDS, Column, Layout  # noqa: F401  FORWARD
