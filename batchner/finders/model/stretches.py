"""Moved."""

from batchner.finders.model.draft import Stretches as Stretches
