from tests.job.conftest import annotate, annotate_to, command, in_empty_folder, out

__all__ = ["annotate", "annotate_to", "command", "in_empty_folder", "out"]
