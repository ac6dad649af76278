"""The rules of graph capture, checked with the card's part played by mocks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest.mock import MagicMock

import pytest
import torch

from batchner.model.graphs import GraphForward
from tests.parity import mixed_batch


@pytest.fixture
def cuda(monkeypatch):
    cuda, empty = MagicMock(), torch.empty
    cuda.Stream.side_effect = cuda.CUDAGraph.side_effect = lambda *_: MagicMock()
    for name in ("Stream", "CUDAGraph", "Event", "current_stream", "device", "stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    monkeypatch.setattr(torch, "empty", lambda size, dtype, pin_memory: empty(size, dtype=dtype))
    return cuda


def graph_forward():
    encoder = MagicMock(side_effect=lambda ids, *_: ids[:, None].float())
    encoder.kernels.device = torch.device("cpu")
    return GraphForward(encoder, budget=4096)


def test_graphs_share_one_capture_stream_and_the_pool_of_a_live_graph(cuda):
    forward = graph_forward()
    cuda.graph.side_effect = [torch.OutOfMemoryError, MagicMock(), MagicMock()]
    with pytest.raises(torch.OutOfMemoryError):
        forward(mixed_batch([50] * 80))
    forward(mixed_batch([50] * 40))
    forward(mixed_batch([50] * 20))
    graphs, pools, streams, _ = zip(*(call.args for call in cuda.graph.call_args_list), strict=True)
    assert pools == (None, None, graphs[1].pool())
    assert len(set(streams)) == 1


def test_two_models_never_capture_at_once(cuda):
    meeting = threading.Barrier(2)

    @contextmanager
    def capture(*_):
        with suppress(threading.BrokenBarrierError):
            meeting.wait(0.2)
        yield

    cuda.graph.side_effect = capture
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda forward: forward(mixed_batch()), [graph_forward(), graph_forward()]))
    assert meeting.broken
