"""Kernels that compute nothing: running the encoder on them writes down an OpenVINO graph."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from batchner.model.blocks import Attention, Norm
from batchner.model.kernels.layout import Layout
from batchner.model.kernels.plain import AddNorm, Attend, Heads, Kernels, Linear
from batchner.model.quantize import quantize

# OpenVINO reports its own import over the network if it can load this package.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

__all__ = ["GraphKernels", "openvino"]

ops = openvino.opset13
Node = Any


class GraphKernels(Kernels):
    """Values are (sequences, length, width). `ranges` has an entry for each product, in order."""

    def __init__(self, ranges: Iterable[Tensor]) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._ranges = iter(ranges)
        self.ids, self.positions = (ops.parameter([-1, -1], np.int32) for _ in range(2))
        #: Added to the attention scores.
        self.mask = ops.parameter([-1, 1, 1, -1], np.float32)
        self.wanted = ops.parameter([-1], np.int32)

    def lookup(self, weight: Tensor) -> Linear:
        return lambda indices: ops.gather(_constant(weight), indices, 0)

    def rows(self, x: Node, indices: Node) -> Node:
        width = x.get_output_partial_shape(0)[2].get_length()
        return ops.gather(ops.reshape(x, [1, -1, width], False), indices, 1)

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        layer = quantize(weight, bias, next(self._ranges))

        def run(x: Node) -> Node:
            # In this form the runtime fuses each step into the one before, GELU's product too.
            levels = _affine(x, layer.factors, layer.zeros)
            levels = ops.fake_quantize(levels, *[np.float32(0), np.float32(255)] * 2, 256)
            matrix = ops.convert(_constant(layer.weight), np.float32)
            matrix = ops.multiply(matrix, _constant(layer.scales[:, None]))
            y = ops.add(ops.matmul(levels, matrix, False, True), _constant(layer.shift[None, None]))
            return ops.gelu(y, "erf") if gelu else y

        return run

    def exact_linear(self, layer: nn.Linear) -> Linear:
        weight, bias = _constant(layer.weight), _constant(layer.bias)
        return lambda stream: ops.add(ops.matmul(stream, weight, False, True), bias)

    def add_norm(self, norm: Norm) -> AddNorm:
        assert norm.bias is not None
        weight, bias = norm.weight, norm.bias

        def run(x: Node, stream: Node) -> tuple[Node, Node]:
            centred = ops.mvn(ops.add(x, stream), [-1], True, norm.eps, "inside_sqrt")
            normed = _affine(centred, weight, bias)
            return normed, normed

        return run

    def heads(self, qkv: list[nn.Linear], block: Attention) -> Heads:
        project, shape = self.linear(qkv), [0, 0, block.heads, block.head_size]
        return lambda x: tuple(
            _swap(ops.reshape(each, shape, True)) for each in ops.split(project(x), -1, 3).outputs()
        )

    def attention(self, block: Attention) -> Attend:
        def attend(q: Node, k: Node, v: Node, layout: Layout) -> Node:
            scores = ops.multiply(ops.matmul(q, k, False, True), np.float32(block.scale))
            output = ops.matmul(ops.softmax(ops.add(scores, self.mask), 3), v, False, False)
            return ops.reshape(_swap(output), [0, 0, block.heads * block.head_size], True)

        return attend


def _constant(values: Tensor) -> Node:
    return ops.constant(values.detach().numpy())


def _affine(x: Node, factors: Tensor, offsets: Tensor) -> Node:
    return ops.add(ops.multiply(x, _constant(factors[None, None])), _constant(offsets[None, None]))


def _swap(x: Node) -> Node:
    """Exchange the axes of length and heads."""
    return ops.transpose(x, [0, 2, 1, 3])
