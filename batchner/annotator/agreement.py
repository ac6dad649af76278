"""Moved."""

from batchner.finders.finder import agreement_of as agreement_of
