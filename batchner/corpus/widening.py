"""The narrowest type that holds the values of two fields exactly.

Marks in field metadata say what a type cannot: that a field is inferred from JSON which is still to
be read, so that it may yet become JSON text; that it is JSON text; the range of its integers;
that it has times outside 1677 to 2262, the reach of nanoseconds; and that its type comes from a
Delta table's log, so that the files alone give another.
"""

from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

INFERRED = {b"batchner:inferred": b"json"}
JSON_TEXT = {b"batchner:encoding": b"json"}
FAR_TIMES = {b"batchner:times": b"far"}
FROM_TABLE = {b"batchner:typed": b"table"}
_RANGE = b"batchner:range"

EXACT_IN_FLOAT = 2**53
# An object with more keys than this is a mapping, and as a struct would grow with the corpus.
MAX_STRUCT_FIELDS = 256
_INTEGER_TYPES = (pa.int16(), pa.int32(), pa.int64(), pa.uint64(), pa.decimal128(38, 0))
_TIME_UNITS = ("s", "ms", "us", "ns")


class TypeConflictError(Exception):
    """No type holds both sides without loss."""


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


def count_leaves(kind: pa.DataType) -> int:
    return sum(count_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def is_json_text(field: pa.Field) -> bool:
    return JSON_TEXT.items() <= (field.metadata or {}).items()


def _is_inferred(field: pa.Field) -> bool:
    return INFERRED.items() <= (field.metadata or {}).items()


def json_text_field(name: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata=INFERRED | JSON_TEXT)


def integer_field(name: str, low: int, high: int, marks: dict[bytes, bytes]) -> pa.Field | None:
    for kind in _INTEGER_TYPES:
        least, most = _type_range(kind)
        if least <= low and high <= most:
            return pa.field(name, kind, metadata=marks | {_RANGE: b"%d %d" % (low, high)})
    return None


def integer_range(field: pa.Field) -> tuple[int, int] | None:
    if marked := (field.metadata or {}).get(_RANGE):
        low, high = marked.split()
        return int(low), int(high)
    kind = plain(field.type)
    whole = types.is_integer(kind) or (types.is_decimal(kind) and kind.scale == 0)
    return _type_range(kind) if whole else None


def _type_range(kind: pa.DataType) -> tuple[int, int]:
    if types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    low = -(2 ** (kind.bit_width - 1)) if types.is_signed_integer(kind) else 0
    return low, low + 2**kind.bit_width - 1


def widen_fields(old: Iterable[pa.Field], new: Iterable[pa.Field], at: str = "") -> list[pa.Field]:
    """The union of two sets of fields, the old ones first."""
    fields = {field.name: field for field in old}
    for field in new:
        known = fields.get(field.name)
        fields[field.name] = field if known is None else widen(known, field, at + field.name)
    return [field if field.nullable else field.with_nullable(True) for field in fields.values()]


def widen(old: pa.Field, new: pa.Field, path: str) -> pa.Field:
    if old.equals(new, check_metadata=True):
        return old
    if types.is_null(old.type) or types.is_null(new.type):
        return (old if types.is_null(new.type) else new).with_name(old.name).with_nullable(True)
    if new.metadata == FROM_TABLE and _holds_as_in_files(old, new):
        return old
    inferred = _is_inferred(old) and _is_inferred(new)
    if is_json_text(old) and _is_inferred(new):
        return old
    if not is_json_text(old) and not is_json_text(new):
        field = _common_field(old, new, path, INFERRED if inferred else {})
        if field is not None and not (inferred and field.type.num_fields > MAX_STRUCT_FIELDS):
            return field
    if inferred:
        return json_text_field(old.name)
    raise TypeConflictError(
        f"column {path!r} holds {_describe(new)}, but {_describe(old)} in earlier data"
    )


def _holds_as_in_files(old: pa.Field, new: pa.Field) -> bool:
    """Outputs that were begun without the log have strings from folders, and times without zone."""
    if types.is_timestamp(new.type) and old.type in (pa.timestamp("us"), pa.timestamp("ns")):
        return True
    return is_string(old.type) and not is_json_text(old)


def _common_field(
    old: pa.Field, new: pa.Field, path: str, marks: dict[bytes, bytes]
) -> pa.Field | None:
    if old.type == new.type and not (old.metadata or new.metadata or old.type.num_fields):
        return old.with_nullable(True)
    first, second = integer_range(old), integer_range(new)
    if first and second:
        return integer_field(old.name, min(first[0], second[0]), max(first[1], second[1]), marks)
    kind = _common_type(old, new, path)
    if FAR_TIMES in (old.metadata, new.metadata):
        if getattr(kind, "unit", None) == "ns":
            return None
        marks = FAR_TIMES
    return None if kind is None else pa.field(old.name, kind, metadata=marks or None)


def _common_type(old: pa.Field, new: pa.Field, path: str) -> pa.DataType | None:
    a, b = plain(old.type), plain(new.type)
    if types.is_struct(a) and types.is_struct(b):
        return pa.struct(widen_fields(a, b, f"{path}."))
    if is_list(a) and is_list(b):
        element = widen(a.value_field, b.value_field, f"{path}[]")
        return (pa.list_ if types.is_list(a) and types.is_list(b) else pa.large_list)(element)
    if old.type == new.type:
        return old.type
    if is_string(a) and is_string(b):
        return pa.large_string()
    if is_binary(a) and is_binary(b):
        return pa.large_binary()
    if _fits_float(old) and _fits_float(new):
        return pa.float64()
    if types.is_decimal(a) and types.is_decimal(b):
        scale = max(a.scale, b.scale)
        precision = scale + max(a.precision - a.scale, b.precision - b.scale)
        return pa.decimal128(precision, scale) if precision <= 38 else None
    if types.is_timestamp(a) and types.is_timestamp(b) and a.tz == b.tz:
        return pa.timestamp(max(a.unit, b.unit, key=_TIME_UNITS.index), a.tz)
    return None


def _fits_float(field: pa.Field) -> bool:
    span = integer_range(field)
    return max(map(abs, span)) <= EXACT_IN_FLOAT if span else types.is_floating(plain(field.type))


def _describe(field: pa.Field) -> str:
    return "mixed JSON values" if is_json_text(field) else str(field.type)
