"""Moved."""

from batchner.annotator.annotator import Annotator as Finders  # noqa: F401  FORWARD
from batchner.finders.finder import Candidates as Candidates
