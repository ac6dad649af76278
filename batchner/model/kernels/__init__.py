"""The operations that a device or a precision may do in its own way."""

from batchner.model.kernels.plain import Kernels, Layout

__all__ = ["Kernels", "Layout"]
