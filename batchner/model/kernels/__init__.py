"""The operations that a device or a precision may do in its own way."""

from batchner.model.kernels.attention import Packing
from batchner.model.kernels.plain import Kernels

__all__ = ["Kernels", "Packing"]
