"""Find columns by name, the text column above all."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from batchner.corpus.widening import is_binary, is_json_text, is_string, plain
from batchner.errors import UsageError

DEFAULT_TEXT_COLUMN = "text"


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces mean the same column."""
    return name.strip().casefold()


def spellings(names: Iterable[str], wanted: str) -> list[str]:
    folded = fold(wanted)
    return [name for name in names if fold(name) == folded]


def is_kept(name: str, keep_columns: Sequence[str] | None) -> bool:
    return keep_columns is None or bool(spellings(keep_columns, name))


def find_text_path(schema: pa.Schema, wanted: str | None) -> tuple[str, ...]:
    """The names that lead to the text, outermost first."""
    name = wanted or DEFAULT_TEXT_COLUMN
    steps = [name] if spellings(schema.names, name) else name.split(".")
    fields, path = list(schema), []
    for step in steps:
        found = spellings((field.name for field in fields), step)
        if wanted and step in found:
            found = [step]
        if not found:
            raise UsageError(
                f"No text column {name!r}; the columns are {_describe(schema)}. "
                "Name the right one with --text-column."
            )
        if len(found) > 1:
            raise UsageError(
                f"The text column could be {' or '.join(map(repr, found))}. "
                "Spell it one way, or choose with --text-column."
            )
        field = next(field for field in fields if field.name == found[0])
        fields = list(field.type) if pa.types.is_struct(field.type) else []
        path.append(field.name)
    kind = plain(field.type)
    if is_json_text(field) or not (is_string(kind) or is_binary(kind) or pa.types.is_null(kind)):
        raise wrong_text_type(name, "mixed types" if is_json_text(field) else str(kind))
    return tuple(path)


def wrong_text_type(name: str, found: str) -> UsageError:
    return UsageError(
        f"The text column {name!r} holds {found}, not strings. "
        "Name a column of strings with --text-column (a.b for a nested one)."
    )


def text_values(table: pa.Table, path: Sequence[str]) -> pa.Array:
    """The column at `path` as large strings, which are not checked to be UTF-8."""
    column = table.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.large_binary()).combine_chunks().view(pa.large_string())


def _describe(schema: pa.Schema, most: int = 40) -> str:
    names = [
        repr(leaf.name)
        for field in schema
        for leaf in (field.flatten() or [field])  # an empty struct flattens to nothing
    ]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more
