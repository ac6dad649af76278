import os

from tests.job.conftest import annotate, command, in_empty_folder
from tests.services.servers import QUIET

__all__ = ["annotate", "command", "in_empty_folder"]

# The clients read these once, some of them at import.
os.environ.update(QUIET)
