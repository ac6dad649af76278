"""Seeded JSON records whose columns mostly keep to one type, as real ones do."""

from collections.abc import Callable
from random import Random
from typing import Any

_CHARACTERS = "ab ,;\t\n\r\"\\'{}[]é北😀\u2028\x85\x00"
_INTEGERS = [0, -7, 2**53, 2**53 + 1, -(2**63), 2**63, 2**64, -(10**37), 10**38]


def random_text(random: Random) -> str:
    return "".join(random.choices(_CHARACTERS, k=random.randrange(12)))


def random_records(random: Random, count: int) -> list[dict[str, Any]]:
    make = _object_maker(random, 3)
    return [
        make() | {"text": random.choice([random_text(random)] * 9 + [None])} for _ in range(count)
    ]


def _object_maker(random: Random, depth: int) -> Callable[[], dict[str, Any]]:
    keys = random.sample(["a", "b", "c.d", "é", "e f"], random.randrange(5))
    makers = {key: _maker(random, depth) for key in keys}
    presence = {key: random.choice([1, 0.5, 0.02]) for key in keys}
    return lambda: {key: makers[key]() for key in keys if random.random() < presence[key]}


def _maker(random: Random, depth: int) -> Callable[[], Any]:
    usual, rare = _plain_maker(random, depth), _plain_maker(random, depth)
    weights = [90, 10, random.choice([0, 0, 2])]
    return lambda: random.choices([usual, lambda: None, rare], weights)[0]()


def _plain_maker(random: Random, depth: int) -> Callable[[], Any]:
    kind = random.randrange(10 if depth else 6)
    if kind >= 8:
        return _object_maker(random, depth - 1)
    if kind >= 6:
        item = _maker(random, depth - 1)
        return lambda: [item() for _ in range(random.randrange(4))]
    integers = random.sample(_INTEGERS, 2)
    return [
        lambda: None,
        lambda: random_text(random),
        lambda: random.random() < 0.5,
        lambda: random.randrange(100),
        lambda: random.choice(integers),
        lambda: random.uniform(-1, 1) * 10.0 ** random.randrange(-30, 30),
    ][kind]
