"""FORWARD"""

from batchner.finders.finder import NO_ENTITY as NO_ENTITY
from batchner.finders.finder import overlap_groups as overlap_groups
