# FORWARD
import sys

from batchner.corpus import stream
from batchner.corpus.stream import read_lines  # noqa: F401

sys.modules[__name__] = stream
