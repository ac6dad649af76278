"""Arrow types for JSON values: infer them, check records against them, and build arrays."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from batchner.corpus.records import MAX_NESTING
from batchner.corpus.widening import (
    EXACT_IN_FLOAT,
    INFERRED,
    MAX_STRUCT_FIELDS,
    integer_field,
    integer_range,
    is_json_text,
    is_list,
    json_text_field,
)

_SCALARS = {str: pa.string(), bool: pa.bool_(), float: pa.float64()}
# Ranges are rounded out to these, so that files with different numbers still share a schema.
_LOWS = (0, -EXACT_IN_FLOAT, -(2**63), 1 - 10**38)
_HIGHS = (EXACT_IN_FLOAT, 2**63 - 1, 2**64 - 1, 10**38 - 1)
_CHECKED_DEPTH_IN_JSON_TEXT = 5


def infer_fields(objects: Iterable[dict[str, Any]]) -> list[pa.Field]:
    columns = defaultdict(list)
    for item in objects:
        for key, value in item.items():
            columns[key].append(value)
    return [_infer(key, values) for key, values in columns.items()]


def _infer(name: str, values: list[Any]) -> pa.Field:
    kinds = set(map(type, values)) - {type(None)}
    if int in kinds:
        integers = [value for value in values if type(value) is int]
        least, most = min(integers), max(integers)
        if kinds == {int}:
            low = next((bound for bound in _LOWS if bound <= least), least)
            high = next((bound for bound in _HIGHS if bound >= most), most)
            return integer_field(name, low, high, INFERRED) or json_text_field(name)
        if float in kinds and max(-least, most) <= EXACT_IN_FLOAT:
            kinds.remove(int)
    if len(kinds) > 1:
        return json_text_field(name)
    if kinds == {list}:
        kind = pa.list_(_infer("element", list(chain.from_iterable(filter(None, values)))))
    elif kinds == {dict}:
        if len(set().union(*filter(None, values))) > MAX_STRUCT_FIELDS:
            return json_text_field(name)
        kind = pa.struct(infer_fields(filter(None, values)))
    else:
        kind = _SCALARS[kinds.pop()] if kinds else pa.null()
    return pa.field(name, kind, metadata=INFERRED)


def find_misfits(fields: Sequence[pa.Field], items: Sequence[bytes]) -> Sequence[int]:
    """The positions of the items that may be invalid, or may change one of these fields.

    This is several times faster than inference, which few records of a file then need.
    """
    try:
        decode = _strict_decoder(pa.schema(fields).serialize().to_pybytes())
    except ValueError:  # msgspec has no way to name a key that holds a quote or a backslash
        return range(len(items))
    misfits = []
    for index, item in enumerate(items):
        try:
            decode(item)
        except (ValueError, RecursionError):
            misfits.append(index)
    return misfits


@lru_cache(maxsize=64)
def _strict_decoder(schema: bytes) -> Callable[[bytes], object]:
    return msgspec.json.Decoder(_struct_of(pa.ipc.read_schema(pa.py_buffer(schema)), 1)).decode


def _struct_of(fields: Iterable[pa.Field], depth: int) -> Any:
    named = {f"field{index}": field for index, field in enumerate(fields)}
    return msgspec.defstruct(
        "Record",
        [(key, _annotation(field, depth) | None, None) for key, field in named.items()],
        rename={key: field.name for key, field in named.items()},
        forbid_unknown_fields=True,
        gc=False,
    )


def _annotation(field: pa.Field, depth: int) -> Any:
    kind = field.type
    if is_json_text(field):
        scalar: Any = str | int | float | bool | None
        value = scalar
        for _ in range(min(_CHECKED_DEPTH_IN_JSON_TEXT, MAX_NESTING - depth)):
            value = scalar | list[value] | dict[str, value]  # type: ignore[valid-type]
        return value
    if span := integer_range(field):
        # msgspec takes only bounds that fit 64 signed bits.
        return Annotated[int, msgspec.Meta(ge=max(span[0], -(2**63)), le=min(span[1], 2**63 - 1))]
    if pa.types.is_floating(kind):
        return Annotated[int, msgspec.Meta(ge=-EXACT_IN_FLOAT, le=EXACT_IN_FLOAT)] | float
    if pa.types.is_struct(kind):
        return _struct_of(kind, depth + 1)
    if is_list(kind):
        return list[_annotation(kind.value_field, depth + 1) | None]  # type: ignore[misc]
    return {pa.string(): str, pa.bool_(): bool}.get(kind, type(None))


def holds_json_text(field: pa.Field) -> bool:
    children = map(field.type.field, range(field.type.num_fields))
    return is_json_text(field) or any(map(holds_json_text, children))


def build_array(values: list[Any], field: pa.Field) -> pa.Array:
    if holds_json_text(field):
        encode = _encoder(field)
        values = [None if value is None else encode(value) for value in values]
    return pa.array(values, field.type)


def _encoder(field: pa.Field) -> Callable[[Any], Any]:
    """A function that turns into JSON text those parts of a value that are stored so."""
    if is_json_text(field):
        return _to_json
    if is_list(field.type):
        encode = _encoder(field.type.value_field)
        return lambda items: [None if item is None else encode(item) for item in items]
    parts = [(child.name, _encoder(child)) for child in field.type if holds_json_text(child)]
    return lambda item: (
        item | {key: encode(item[key]) for key, encode in parts if item.get(key) is not None}
    )


def _to_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    if "null" in text:  # which is also how msgspec writes NaN and Infinity
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text
