# ruff: noqa
# FORWARD
from batchner.corpus.records import ENCODING_REMEDY
