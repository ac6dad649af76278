from batchner.learn.scores import NOTHING, OTHER_EDGES  # noqa: F401  FORWARD
