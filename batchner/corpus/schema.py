"""Settle one schema for many files, and bring tables into it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import pyarrow as pa

from batchner.corpus.columns import fold
from batchner.corpus.widening import (
    FAR_TIMES,
    FROM_TABLE,
    INFERRED,
    JSON_TEXT,
    TypeConflictError,
    is_list,
    widen_fields,
)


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
        columns.append(column if column.type == field.type else column.cast(field.type))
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


def map_fields(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """Apply `change` to a field and to those in its structs and lists, innermost first."""
    kind = field.type
    if pa.types.is_struct(kind):
        field = field.with_type(pa.struct([map_fields(child, change) for child in kind]))
    elif is_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        field = field.with_type(make(map_fields(kind.value_field, change)))
    return change(field)


def far_times_marked(schema: pa.Schema, batch: pa.RecordBatch) -> pa.Schema:
    """The schema, with a mark on each column in which the batch has times beyond nanoseconds."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        try:
            column.cast(map_fields(field, _in_nanoseconds).type)
        except pa.ArrowInvalid:
            index = schema.get_field_index(field.name)
            schema = schema.set(index, map_fields(schema.field(index), _marked_far))
    return schema


def _in_nanoseconds(field: pa.Field) -> pa.Field:
    return field.with_type(pa.timestamp("ns")) if pa.types.is_timestamp(field.type) else field


def _marked_far(field: pa.Field) -> pa.Field:
    return field.with_metadata(FAR_TIMES) if pa.types.is_timestamp(field.type) else field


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
