"""TRANSITION"""

from batchner.corpus.formats.reader import ENCODING_REMEDY

__all__ = ["ENCODING_REMEDY"]
