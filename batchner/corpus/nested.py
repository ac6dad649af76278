"""Arrow's structs, lists and maps: take them apart, and put them together again."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from batchner.ragged import offsets_of

_LIST_VIEWS = pa.ListViewType | pa.LargeListViewType
#: A map counts as a list of keys with values.
LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType | _LIST_VIEWS


def child_fields(kind: pa.DataType) -> list[pa.Field]:
    """Those of a struct, or the one of a list."""
    return list(map(kind.field, range(kind.num_fields)))


def with_child_fields(kind: pa.DataType, children: Sequence[pa.Field]) -> pa.DataType:
    """A list view becomes a list."""
    if types.is_struct(kind):
        return pa.struct(children)
    if types.is_map(kind):
        return pa.map_(*children[0].type, kind.keys_sorted)
    if types.is_fixed_size_list(kind):
        return pa.list_(children[0], kind.list_size)
    return (pa.large_list if types.is_large_list(kind) else pa.list_)(children[0])


def map_fields(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """Apply `change` to a field and to those within it, innermost first."""
    kind = field.type
    if isinstance(kind, LISTS | pa.StructType) and not isinstance(kind, _LIST_VIEWS):
        children = [map_fields(child, change) for child in child_fields(kind)]
        field = field.with_type(with_child_fields(kind, children))
    return change(field)


def children_of(values: pa.Array) -> list[pa.Array]:
    """The fields of structs, or the items of lists."""
    return values.flatten() if types.is_struct(values.type) else [_unmapped(values).flatten()]


def with_children(values: pa.Array, children: Sequence[pa.Array]) -> pa.Array:
    pairs = zip(child_fields(values.type), children, strict=True)
    kind = with_child_fields(values.type, [field.with_type(child.type) for field, child in pairs])
    return _assembled(values, children, kind)


def with_leaves(values: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """With its innermost values converted. List views become lists on the way."""
    if not isinstance(values.type, LISTS | pa.StructType) or not values.type.num_fields:
        return convert(values)
    return with_children(values, [with_leaves(child, convert) for child in children_of(values)])


def converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast, in which a struct may gain, lose and respell fields. Arrow's garbles nulls."""
    if values.type == kind:
        return values
    if types.is_null(values.type):
        return pa.nulls(len(values), kind)
    if types.is_dictionary(values.type) and kind.num_fields:
        return converted(values.dictionary_decode(), kind)
    if types.is_struct(values.type) and types.is_struct(kind):
        own = dict(zip(values.type.names, values.flatten(), strict=True))
        respelled = {name.casefold(): own[name] for name in own.keys() - set(kind.names)}
        absent = pa.nulls(len(values))
        found = (own.get(f.name, respelled.get(f.name.casefold(), absent)) for f in kind)
        return _assembled(values, list(map(converted, found, (f.type for f in kind))), kind)
    if isinstance(values.type, LISTS) and isinstance(kind, LISTS):
        return _assembled(values, [converted(children_of(values)[0], kind.field(0).type)], kind)
    return values.cast(kind)


def _assembled(like: pa.Array, children: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    """With the nulls and the lengths of `like`."""
    if types.is_struct(kind):
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=like.is_null())
    lists = lists_of(lengths_of(like), children[0], like.is_null())
    if types.is_fixed_size_list(kind):
        return lists.cast(kind)
    offsets = lists.offsets.cast(pa.int64()) if types.is_large_list(kind) else lists.offsets
    buffers = [lists.buffers()[0], offsets.buffers()[1]]
    return pa.Array.from_buffers(kind, len(lists), buffers, children=children)


def _unmapped(lists: pa.Array) -> pa.Array:
    """Arrow's functions for lists do not take a map."""
    if not types.is_map(lists.type):
        return lists
    kind, buffers = pa.list_(lists.type.field(0)), lists.buffers()[:2]
    return pa.Array.from_buffers(kind, len(lists), buffers, -1, lists.offset, [lists.values])


def lists_of(lengths: np.ndarray, items: pa.Array, is_null: pa.Array | None = None) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), items, mask=is_null)


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(_unmapped(lists)).fill_null(0).to_numpy()


def rows_at(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow cannot take rows from every type, but it can slice them all."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return pa.concat_tables(table.slice(run[0] if len(run) else 0, len(run)) for run in runs)


def without_unused_entries(values: pa.Array) -> pa.Array:
    """A dictionary with only the values that occur, in their order. Other arrays stay."""
    if not types.is_dictionary(values.type):
        return values
    used = pc.unique(values.indices).drop_null().sort()
    indices = pc.index_in(values.indices, used).cast(values.type.index_type)
    return pa.DictionaryArray.from_arrays(
        indices, values.dictionary.take(used), ordered=values.type.ordered
    )
