"""Moved."""

from batchner.decode.decoder import tidied_types as tidied_types
