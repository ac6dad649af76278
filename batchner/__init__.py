"""Named-entity recognition over document corpora."""

from typing import TYPE_CHECKING

from batchner.errors import BatchnerError, UsageError

if TYPE_CHECKING:
    from batchner.annotator import Annotator

__all__ = ["Annotator", "BatchnerError", "UsageError"]


def __getattr__(name: str) -> object:
    # On first use, because it brings in torch.
    if name == "Annotator":
        from batchner.annotator import Annotator

        return Annotator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
