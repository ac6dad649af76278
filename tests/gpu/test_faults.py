"""What goes wrong on a card, played by the fake one."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from batchner import Annotator, BatchnerError
from batchner.model.checkpoint import load_checkpoint
from batchner.model.graphs import GraphForward, graph_sizes
from batchner.model.hardware import GPU_STREAMS, choose_hardware
from batchner.model.parity import KNOWN_TOKENS
from batchner.model.runner import Runner
from tests.gpu import fake_card, longhand
from tests.gpu.fake_card import FakeGraph
from tests.parity import mixed_batch, one_by_one, relative_error

FLASH = "packed encoder with flash attention"


@pytest.fixture(autouse=True)
def card(monkeypatch):
    fake_card.install(monkeypatch)


@pytest.fixture
def load(tiny_model):
    return lambda **options: Annotator(tiny_model(), device="cuda", **options).models[0].network


@pytest.fixture
def assert_right(tiny_model):
    def check(runner):
        batch = mixed_batch([100] * 60)
        expected = one_by_one(load_checkpoint(tiny_model()).stock, batch)
        assert relative_error(runner.run(batch), expected) < 5e-3

    return check


def graph_forward():
    """Its logits are the ids, and the number of rows that were computed."""
    encoder = MagicMock(side_effect=lambda ids, *_: torch.stack([ids, 0 * ids + len(ids)], 1))
    encoder.kernels.device = torch.device("cpu")
    return GraphForward(encoder, budget=4096)


def rows_computed(forward, tokens):
    batch = mixed_batch([50] * (tokens // 50))
    ids, rows = forward(batch).T
    assert (ids == batch.ids[batch.wanted]).all()
    return rows[0]


def capturing(monkeypatch, fails=()):
    """Notes each capture's arguments. Those with a number in `fails` run out of memory."""
    captures = []

    def capture(*arguments):
        captures.append(arguments)
        if len(captures) in fails:
            raise torch.OutOfMemoryError
        return arguments[0]

    monkeypatch.setattr(torch.cuda, "graph", capture)
    return captures


def test_a_few_graphs_are_captured_at_load_and_none_later(monkeypatch):
    captures = capturing(monkeypatch)
    forward = graph_forward()
    assert len(captures) == 5
    found = [rows_computed(forward, tokens) for tokens in (4050, 3050, 1050, 1000, 50, 5000)]
    assert found == [4096, 3072, 2048, 1024, 256, 5120]
    assert len(captures) == 5
    assert graph_sizes(33_792) == [33_792, 25_344, 16_896, 8448, 2176]


def test_where_a_graph_found_no_room_a_larger_one_is_replayed(monkeypatch):
    capturing(monkeypatch, fails=[4, 5])
    assert rows_computed(graph_forward(), 50) == 2048


def test_graphs_share_one_capture_stream_and_the_pool_of_a_live_graph(monkeypatch):
    captures = capturing(monkeypatch, fails=[1])
    graph_forward()
    graphs, pools, streams, _ = zip(*captures, strict=True)
    assert pools == (None, None, *[graphs[1].pool()] * 3)
    assert len(set(streams)) == 1


def test_two_models_never_capture_at_once(monkeypatch):
    meeting, met = threading.Barrier(2), []

    @contextmanager
    def capture(*_):
        with suppress(threading.BrokenBarrierError):
            met.append(meeting.wait(0.2))
        yield

    monkeypatch.setattr(torch.cuda, "graph", capture)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: graph_forward(), range(2)))
    assert not met


@pytest.mark.parametrize("number", range(5))
def test_each_graph_is_checked_at_load(load, monkeypatch, caplog, number):
    captures, replay = capturing(monkeypatch), FakeGraph.replay
    monkeypatch.setattr(FakeGraph, "replay", lambda g: g is captures[number][0] or replay(g))
    assert load().engine == FLASH
    assert "differ from the stock model's" in caplog.text


@pytest.mark.parametrize("fault", ["the last tile of a full batch", "keys far away"])
def test_faults_that_short_sequences_hide_are_found_at_load(load, monkeypatch, fault):
    attend = longhand.attend

    def faulty(q, k, v, bounds, scale):
        starts, ends = bounds
        if bounds.dtype == torch.int32 and fault == "keys far away":
            ends = ends.minimum(starts + 300)
        elif bounds.dtype == torch.int32:
            ends = ends.clamp(max=fake_card.BUDGET - 64).maximum(starts + 1)
        return attend(q, k, v, torch.stack([starts, ends]), scale)

    monkeypatch.setattr(longhand, "attend", faulty)
    assert load(window=512).engine == FLASH


@pytest.mark.parametrize("precision", ["fp16", "fp8"])
def test_a_path_that_fails_mid_job_gives_way_once(
    load, assert_right, monkeypatch, caplog, precision
):
    captures = capturing(monkeypatch)
    runner = load(precision=precision).runner
    for graph, *_ in captures[:5]:
        graph.replay = MagicMock(side_effect=RuntimeError("launch failed"))
    assert_right(runner)
    assert caplog.text.count("No longer using") == caplog.text.count("launch failed") == 1
    following = FLASH if precision == "fp16" else "packed encoder with CUDA graphs"
    assert f"Going on with the {following}." in caplog.text


def test_a_path_that_disagrees_mid_job_gives_way_before_its_logits_are_used(
    load, assert_right, monkeypatch, caplog
):
    runner, compute, numbers = load().runner, GraphForward.__call__, itertools.count()

    def wrong_once(forward, batch):
        return compute(forward, batch) * (-1 if next(numbers) == 1 else 1)

    monkeypatch.setattr(GraphForward, "__call__", wrong_once)
    assert_right(runner)
    assert "differ from the stock model's" in caplog.text
    assert f"Going on with the {FLASH}" in caplog.text


def test_a_full_batch_and_its_known_sequence_fit_the_largest_graph(load, monkeypatch):
    runner, compute, sizes = load().runner, GraphForward.__call__, []

    def noting(forward, batch):
        sizes.append(len(batch.ids))
        return compute(forward, batch)

    monkeypatch.setattr(GraphForward, "__call__", noting)
    runner.run(mixed_batch([8] * (GPU_STREAMS * (runner.budget // 8))))
    assert fake_card.BUDGET - KNOWN_TOKENS < max(sizes) <= fake_card.BUDGET


@pytest.mark.parametrize("seed", range(20))
def test_one_more_sequence_leaves_the_rest_of_a_batch_as_it_was(seed):
    random = np.random.default_rng(seed)
    batch = mixed_batch(sorted(random.integers(1, 30, 5), reverse=True), seed)
    batch = replace(batch, old_positions=batch.positions * 2 if seed % 2 else None)
    ids = random.integers(500, 600, random.integers(1, 40))
    larger, added = batch.including(ids)
    assert larger.lengths.tolist() == sorted([*batch.lengths, len(ids)], reverse=True)
    for name, own in (("ids", ids), ("positions", np.arange(len(ids)))):
        wanted = getattr(larger, name)[larger.wanted]
        assert (wanted[added] == own).all()
        assert (np.delete(wanted, added) == getattr(batch, name)[batch.wanted]).all()


def test_a_path_that_turns_to_nan_gives_way_at_once(load, assert_right, monkeypatch, caplog):
    runner = load().runner
    monkeypatch.setattr(GraphForward, "__call__", lambda _, b: np.full((len(b.wanted), 7), np.nan))
    assert_right(runner)
    assert f"Going on with the {FLASH}" in caplog.text
    assert "overflow" not in caplog.text


def test_a_card_that_is_lost_ends_the_job_as_worth_a_retry(load, monkeypatch):
    runner = load().runner
    lost = MagicMock(side_effect=RuntimeError("device lost"))
    monkeypatch.setattr(FakeGraph, "replay", lost)
    monkeypatch.setattr(torch.nn.functional, "linear", lost)
    with pytest.raises(BatchnerError, match="device lost") as raised:
        runner.run(mixed_batch())
    assert raised.value.exit_code == 1


def runner_with_room_for(tokens):
    def forward(batch):
        if len(batch.ids) > tokens:
            raise torch.OutOfMemoryError
        return batch.ids[batch.wanted, None]

    return Runner(forward, replace(choose_hardware("cpu", "fp32", 1), budget=4096))


@pytest.mark.parametrize(("sequences", "budgets"), [(200, range(150, 400)), (10, [4096])])
def test_only_a_full_batch_out_of_memory_lowers_the_budget(sequences, budgets):
    runner, batch = runner_with_room_for(300), mixed_batch([50] * sequences)
    assert (runner.run(batch)[:, 0] == batch.ids[batch.wanted]).all()
    assert runner.budget in budgets


def test_no_memory_for_one_window_is_an_error():
    with pytest.raises(BatchnerError, match="even one window"):
        runner_with_room_for(10).run(mixed_batch([50] * 4))
