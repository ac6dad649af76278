"""Leases, on a store in memory that is as slow as S3, with a clock that runs 20 times as fast."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from batchner.output import locks

PACE = 20


class Claims:
    path = "s3://bucket/claims"

    def __init__(self):
        self.times, self.requests = {}, 0

    def write(self, name, data):
        self._wait()
        self.times[name] = time.monotonic_ns() * PACE

    def delete(self, name):
        self._wait()
        self.times.pop(name, None)

    def objects(self, path):
        self._wait()
        return [SimpleNamespace(base_name=n, mtime_ns=at) for n, at in self.times.copy().items()]

    def _wait(self):
        self.requests += 1
        time.sleep(0.04 / PACE)


@pytest.fixture
def claims(monkeypatch):
    claims = Claims()
    monkeypatch.setattr(locks, "objects", claims.objects)
    monkeypatch.setattr(locks, "_LOOK_SECONDS", 1 / PACE)
    # A busy machine must not make a claim look abandoned.
    monkeypatch.setattr(locks, "_EXPIRY_SECONDS", 10_000)
    return claims


def test_of_256_shards_one_takes_the_turn_and_the_rest_only_wait(claims):
    holders = []

    def shard(number):
        leases = locks.Leases(claims)
        with leases.run(shared=True), leases.turn(lambda: not holders) as is_needed:
            if is_needed:
                time.sleep(1 / PACE)
                holders.append(number)

    with ThreadPoolExecutor(256) as threads:
        list(threads.map(shard, range(256)))
    assert len(holders) == 1
    assert not claims.times
    assert claims.requests < 256 * 30


def test_turns_never_overlap(claims):
    inside, most = [], []

    def shard(number):
        with locks.Leases(claims).turn(lambda: True):
            inside.append(number)
            time.sleep(0.1 / PACE)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(shard, range(12)))
    assert most == [1] * 12
