"""Kernels that compute nothing: running the encoder on them writes down an OpenVINO graph."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from batchner.model.batches import Batch
from batchner.model.blocks import Attention, Convolution, Distances, Norm, Weights
from batchner.model.compiled import openvino
from batchner.model.encoder import Encoder
from batchner.model.hardware import Hardware
from batchner.model.int8 import activation_ranges, quantize
from batchner.model.kernels.attention import Packing
from batchner.model.kernels.plain import AddNorm, Attend, Heads, Kernels, Linear

ops = openvino.opset13
Node = Any


def graph_of(weights: Weights, hardware: Hardware, sample: Batch) -> openvino.Model:
    """`sample` calibrates int8."""
    # In fp32, OpenVINO's product with a fused activation is a fifth slower than its best.
    graph = GraphKernels(fuses_gelu=hardware.float_precision == "bf16")
    if hardware.precision == "int8":
        graph = Int8GraphKernels(activation_ranges(weights, sample))
    encoder = Encoder(weights, graph)
    output = encoder(graph.ids, graph.positions, Packing(graph.mask, 0), graph.wanted)
    return openvino.Model([output], graph.inputs)


class GraphKernels(Kernels):
    """Values are (1, tokens, width), with the sequences end to end.

    Only attention and the convolution see a grid, in which each sequence is padded to one length.
    """

    def __init__(self, fuses_gelu: bool) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._fuses_gelu = fuses_gelu
        self.ids, self.positions = (ops.parameter([1, -1], np.int32) for _ in range(2))
        #: The token in each cell of the grid, and the cell of each token.
        self.grid, self.cells = ops.parameter([-1, -1], np.int32), ops.parameter([-1], np.int32)
        #: Added to the attention scores.
        self.mask = ops.parameter([-1, 1, 1, -1], np.float32)
        self.wanted = ops.parameter([-1], np.int32)
        self.inputs = [self.ids, self.positions, self.grid, self.cells, self.mask, self.wanted]

    def lookup(self, weight: Tensor) -> Linear:
        return lambda indices: ops.gather(_constant(weight), indices, 0)

    def rows(self, x: Node, indices: Node) -> Node:
        width = x.get_output_partial_shape(0)[2].get_length()
        return ops.gather(ops.reshape(x, [1, -1, width], False), indices, 1)

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        def run(x: Node) -> Node:
            y = _product(x, _constant(weight), bias)
            return self._gelu(y) if gelu else y

        return run

    def _gelu(self, y: Node) -> Node:
        # A result that is read twice cannot be fused into the product that gave it.
        return ops.gelu(y if self._fuses_gelu else ops.maximum(y, y), "erf")

    def exact_linear(self, layer: nn.Linear) -> Linear:
        return lambda x: _product(x, _constant(layer.weight), layer.bias)

    def add_norm(self, norm: Norm) -> AddNorm:
        assert norm.bias is not None
        weight, bias = norm.weight, norm.bias

        def run(x: Node, stream: Node | None) -> tuple[Node, Node]:
            total = x if stream is None else ops.add(x, stream)
            normed = _affine(ops.mvn(total, [-1], True, norm.eps, "inside_sqrt"), weight, bias)
            return normed, normed

        return run

    def heads(self, qkv: list[nn.Linear], block: Attention) -> Heads:
        project, shape = self.linear(qkv), [block.heads, block.head_size]
        return lambda x: tuple(
            _swap(self._on_grid(each, shape)) for each in ops.split(project(x), -1, 3).outputs()
        )

    def _on_grid(self, x: Node, shape: list[int]) -> Node:
        """(sequences, length, *shape)"""
        return ops.gather(ops.reshape(x, [-1, *shape], False), self.grid, 0)

    def attention(self, block: Attention) -> Attend:
        def attend(q: Node, k: Node, v: Node, packing: Packing) -> Node:
            scale, added = np.float32(block.scale), self.mask
            if block.distances:
                added = ops.add(
                    ops.multiply(self._by_distance(q, k, block.distances), scale), added
                )
            scores = ops.add(ops.multiply(ops.matmul(q, k, False, True), scale), added)
            output = ops.matmul(ops.softmax(scores, 3), v, False, False)
            joined = ops.reshape(_swap(output), [0, 0, block.heads * block.head_size], True)
            return self.rows(joined, self.cells)

        return attend

    def convolution(self, block: Convolution) -> Callable[[Node, Packing], Node]:
        filters, gap = block.filters, [block.filters.kernel_size[0] // 2]
        assert filters.bias is not None
        weight = _constant(filters.weight.unflatten(0, (filters.groups, -1)))
        bias = _constant(filters.bias[None, :, None])

        def run(x: Node, packing: Packing) -> Node:
            is_token = ops.convert(ops.equal(ops.squeeze(self.mask, 1), np.float32(0)), np.float32)
            padded = self._on_grid(x, [filters.in_channels])
            by_channel = ops.multiply(ops.transpose(padded, [0, 2, 1]), is_token)
            y = ops.add(ops.group_convolution(by_channel, weight, [1], gap, gap, [1]), bias)
            y = ops.gelu(y, "erf") if block.activation == "gelu" else ops.tanh(y)
            return self.rows(ops.transpose(y, [0, 2, 1]), self.cells)

        return run

    def _by_distance(self, q: Node, k: Node, distances: Distances) -> Node:
        """Scores for every distance that the length allows, and of those each pair's own."""
        one, last = np.int32(1), len(distances.buckets) - 1
        length = ops.gather(ops.shape_of(self.grid, "i32"), [1], 0)
        furthest = ops.squeeze(length, 0)
        steps = ops.range(ops.negative(furthest), ops.add(furthest, one), one, "i32")
        in_rows = ops.concat([np.array([0, 0, -1], np.int32), length], 0)

        def by_step(x: Node, table: Tensor, signed_steps: Node) -> Node:
            """The product of row i of `x` with the table's row for step j - i, for each i and j."""
            places = ops.clamp(ops.add(signed_steps, np.int32(last // 2)), 0, last)
            buckets = ops.gather(_constant(distances.buckets.int()), places, 0)
            products = ops.matmul(x, ops.gather(_constant(table[None]), buckets, 2), False, True)
            # Each row's steps begin one column earlier than the last's. Cut into rows of `length`,
            # they are every second row, and slicing is faster than gathering.
            return ops.slice(ops.reshape(products, in_rows, True), [1], [-1], [2], [2])

        of_keys = ops.transpose(by_step(k, distances.queries, steps), [0, 1, 3, 2])
        return ops.add(by_step(q, distances.keys, ops.negative(steps)), of_keys)


class Int8GraphKernels(GraphKernels):
    """`ranges` has an entry for each product, in order."""

    def __init__(self, ranges: Iterable[Tensor]) -> None:
        super().__init__(fuses_gelu=True)
        self._ranges = iter(ranges)

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        layer = quantize(weight, bias, next(self._ranges))

        def run(x: Node) -> Node:
            # In this form the runtime fuses each step into the one before, GELU's product too.
            levels = _affine(x, layer.factors, layer.zeros)
            levels = ops.fake_quantize(levels, *[np.float32(0), np.float32(255)] * 2, 256)
            matrix = ops.convert(_constant(layer.weight), np.float32)
            matrix = ops.multiply(matrix, _constant(layer.scales[:, None]))
            y = _product(levels, matrix, layer.shift)
            return self._gelu(y) if gelu else y

        return run


def _constant(values: Tensor) -> Node:
    return ops.constant(values.detach().contiguous().numpy(), shared_memory=True)


def _product(x: Node, matrix: Node, bias: Tensor | None) -> Node:
    y = ops.matmul(x, matrix, False, True)
    return y if bias is None else ops.add(y, _constant(bias[None, None]))


def _affine(x: Node, factors: Tensor, offsets: Tensor) -> Node:
    return ops.add(ops.multiply(x, _constant(factors[None, None])), _constant(offsets[None, None]))


def _swap(x: Node) -> Node:
    """Exchange the axes of length and heads."""
    return ops.transpose(x, [0, 2, 1, 3])
