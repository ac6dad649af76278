"""Moved."""

from batchner.finders.model.network import Workload as Workload
