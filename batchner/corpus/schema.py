"""Types: those that a part can store, and one schema that holds many files without loss.

Marks in field metadata say what a type cannot: that a field is inferred from JSON which is still to
be read, so that it may yet become JSON text; that it is JSON text; the range of its integers;
that it has times outside 1677 to 2262, the reach of nanoseconds; and that its type comes from a
Delta table's log, so that the files alone give another.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from batchner.corpus.nested import child_fields, converted, map_fields
from batchner.errors import UsageError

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
_INSTEAD_OF_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
MAX_NESTING = 32


class TypeConflictError(Exception):
    """No type holds both sides without loss."""


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces mean the same column."""
    return name.strip().casefold()


def spellings(names: Iterable[str], wanted: str) -> list[str]:
    folded = fold(wanted)
    return [name for name in names if fold(name) == folded]


def key_for(name: str, keys: Collection[str]) -> str:
    """The name as these keys spell it."""
    return name if name in keys else next(iter(spellings(keys, name)), name)


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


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


def storable(declared: pa.Schema) -> pa.Schema:
    """The types in which a part stores these columns, without their writer's notes."""
    for field in declared:
        if len(declared.get_all_field_indices(field.name)) > 1:
            raise _unfit(field, "occurs twice. Rename one.")
        if _depth(field.type) >= MAX_NESTING:
            raise _unfit(field, f"is nested more than {MAX_NESTING} levels deep. Flatten it.")
    # A whole column of views does no harm, and may be far smaller than its strings.
    return pa.schema(
        pa.field(f.name, f.type if f.type in _INSTEAD_OF_VIEWS else map_fields(f, _storable).type)
        for f in declared
    )


def _storable(field: pa.Field) -> pa.Field:
    """PyArrow cannot write views within other types to Parquet, nor a dictionary of structs."""
    kind = field.type
    if types.is_dictionary(kind):
        values = map_fields(field.with_type(kind.value_type), _storable).type
        kind = values if values.num_fields else pa.dictionary(kind.index_type, values, kind.ordered)
    return field.with_type(_INSTEAD_OF_VIEWS.get(kind, kind)).remove_metadata()


def check_writable(schema: pa.Schema) -> None:
    """Some types have no storable form, such as unions and intervals."""
    for field in schema:
        try:
            pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
        except pa.ArrowException:
            remedy = "Convert it, or leave it out with --keep-columns."
            raise _unfit(field, f"has a type that Parquet cannot store. {remedy}") from None


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(child.type) for child in child_fields(kind)), default=0)


def _unfit(field: pa.Field, problem: str) -> UsageError:
    return UsageError(f"The column {field.name!r} {problem}", sealed=f"A column {problem}")


def settle(
    stored: pa.Schema | None, schemas: Sequence[pa.Schema]
) -> tuple[pa.Schema, dict[int, str]]:
    """One schema that extends `stored`, and by index the reason for each file that won't fit."""
    fields = [] if stored is None else list(stored)
    verdicts: dict[bytes, str | None] = {}
    conflicts = {}
    for index, schema in enumerate(schemas):
        key = schema.serialize().to_pybytes()
        if key not in verdicts:
            try:
                fields = widen_fields(fields, _respelled(schema, fields))
                verdicts[key] = None
            except TypeConflictError as conflict:
                verdicts[key] = (
                    f"{conflict}. Make the files agree, leave the column out with "
                    "--keep-columns, or annotate this file into another output."
                )
        if reason := verdicts[key]:
            conflicts[index] = reason
    return pa.schema([map_fields(field, _final) for field in fields]), conflicts


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table's columns in the order and types of `schema`, with nulls for those it lacks."""
    if not schema.names:
        return table.select([])  # unlike a new table, this keeps the number of rows
    own_names = match_names(table.schema.names, schema)
    # Thousands of columns may be absent, so they share their nulls.
    nulls = cache(lambda kind: pa.chunked_array([pa.nulls(len(table), kind)]))
    columns = []
    for field in schema:
        if field.name not in own_names:
            columns.append(nulls(field.type))
            continue
        column = table.column(own_names[field.name])
        if column.type != field.type:
            column = pa.chunked_array([converted(c, field.type) for c in column.chunks], field.type)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)


def match_names(names: Sequence[str], schema: pa.Schema) -> dict[str, str]:
    """For each column of `schema` that is among `names`, its spelling there."""
    exact = set(names) & set(schema.names)
    others = {fold(name): name for name in names if name not in exact}
    return {
        name: name if name in exact else others[fold(name)]
        for name in schema.names
        if name in exact or fold(name) in others
    }


def far_times_marked(schema: pa.Schema, batch: pa.RecordBatch) -> pa.Schema:
    """The schema, with a mark on each column in which the batch has times beyond nanoseconds."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        try:
            converted(column, map_fields(field, _in_nanoseconds).type)
        except pa.ArrowInvalid:
            index = schema.get_field_index(key_for(field.name, schema.names))
            schema = schema.set(index, map_fields(schema.field(index), _marked_far))
    return schema


def _in_nanoseconds(field: pa.Field) -> pa.Field:
    return field.with_type(pa.timestamp("ns")) if types.is_timestamp(field.type) else field


def _marked_far(field: pa.Field) -> pa.Field:
    return field.with_metadata(FAR_TIMES) if types.is_timestamp(field.type) else field


def _final(field: pa.Field) -> pa.Field:
    # Parquet cannot store a struct without fields.
    if field.type == pa.struct([]):
        return pa.field(field.name, pa.string(), metadata=JSON_TEXT)
    passing = INFERRED | FROM_TABLE
    marks = {key: value for key, value in (field.metadata or {}).items() if key not in passing}
    return field.with_metadata(marks) if marks else field.remove_metadata()


def _respelled(schema: pa.Schema, known: Sequence[pa.Field]) -> list[pa.Field]:
    """A file's fields under the spellings that earlier data gave them."""
    earlier, own = _by_folded_name([field.name for field in known]), _by_folded_name(schema.names)
    fields = []
    for field in schema:
        theirs, ours = earlier[fold(field.name)], own[fold(field.name)]
        if not theirs or field.name in theirs:
            fields.append(field)
        elif len(theirs) == len(ours) == 1:
            fields.append(field.with_name(theirs[0]))
        else:
            raise TypeConflictError(
                f"column {field.name!r} differs only in letter case from {theirs[0]!r}"
            )
    return fields


def _by_folded_name(names: Sequence[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[fold(name)].append(name)
    return groups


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
