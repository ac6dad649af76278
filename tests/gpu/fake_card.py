"""A CPU in the part of a GPU, so that everything but the kernels and the driver can run."""

import contextlib
import sys

import torch
import torch._dynamo  # It must meet the real classes of torch.cuda, before they are replaced.
from torch.utils._python_dispatch import TorchDispatchMode

from batchner.model import hardware
from tests.gpu import longhand

BUDGET = 1024
# These make the host wait for the device, which a capture does not allow.
_WAITING = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select"}


class FakeGpu(hardware.Hardware):
    on_gpu = has_flash_attention = True
    has_openvino = False


class Idle:
    """A stream or an event. On a CPU there is nothing to wait for."""

    def __init__(self, *_, **__):
        pass

    wait_stream = record = synchronize = __init__


class FakeGraph(TorchDispatchMode):
    """Like a real one, it repeats the captured operations on the same memory, without Python."""

    def __init__(self):
        super().__init__()
        self._operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in _WAITING
        result = operation(*args, **kwargs or {})
        self._operations.append((operation, args, kwargs or {}, result))
        return result

    def pool(self):
        return id(self)

    @torch.inference_mode()
    def replay(self):
        for operation, args, kwargs, captured in self._operations:
            for old, new in zip(
                _listed(captured), _listed(operation(*args, **kwargs)), strict=True
            ):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _listed(result):
    return [result] if isinstance(result, torch.Tensor) else result


def install(patch):
    """After this, `--device cuda:0` is the fake. `patch` is a `pytest.MonkeyPatch`."""
    empty, to = torch.empty, torch.Tensor.to

    def fake_gpu(name, precision):
        precision = "fp16" if precision == "auto" else precision
        return FakeGpu("cpu", precision, BUDGET, hardware.GPU_STREAMS, 1)

    patch.setattr(hardware, "_gpu", fake_gpu)
    for name in ("Stream", "Event", "current_stream", "synchronize"):
        patch.setattr(torch.cuda, name, Idle)
    for name in ("device", "stream"):
        patch.setattr(torch.cuda, name, contextlib.nullcontext)
    patch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    patch.setattr(torch.cuda, "graph", lambda graph, *_: graph)
    patch.setattr(torch, "empty", lambda *size, pin_memory=False, **rest: empty(*size, **rest))
    # A transfer between host and device is a copy.
    patch.setattr(
        torch.Tensor,
        "to",
        lambda x, *args, **kwargs: (
            x.clone() if kwargs.get("non_blocking") else to(x, *args, **kwargs)
        ),
    )
    patch.setattr(torch.nn.functional, "linear", longhand.linear)
    patch.setattr(torch, "_addmm_activation", longhand.addmm_activation)
    patch.setattr(torch, "_scaled_mm", longhand.scaled_mm)
    patch.setattr(torch.ops.aten, "_flash_attention_forward", longhand.flash_attention)
    patch.setitem(sys.modules, "batchner.model.kernels.triton_kernels", longhand)
