"""Named-entity recognition over document corpora."""

from typing import TYPE_CHECKING

from batchner.errors import BatchnerError, UsageError

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator
    from batchner.redaction.redactor import Redactor
    from batchner.results.tables import scan_entities

__all__ = ["Annotator", "BatchnerError", "Redactor", "UsageError", "scan_entities"]


def __getattr__(name: str) -> object:
    # On first use, because they bring in torch and Polars.
    if name == "Annotator":
        from batchner.annotator.annotator import Annotator

        return Annotator
    if name == "Redactor":
        from batchner.redaction.redactor import Redactor

        return Redactor
    if name == "scan_entities":
        from batchner.results.tables import scan_entities

        return scan_entities
    if name == "__version__":
        from importlib.metadata import version

        return version("batchner")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
