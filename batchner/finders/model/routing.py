"""Moved."""

from batchner.finders.model.draft import Routing as Routing
