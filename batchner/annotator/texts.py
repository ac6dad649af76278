"""Moved."""

from batchner.text.pieces import split_into_buffers as split_into_buffers
