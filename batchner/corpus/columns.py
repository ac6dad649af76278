"""Columns by name: how names compare, and the paths that lead to the texts."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from batchner.corpus.widening import is_binary, is_json_text, is_string, plain, widen_fields
from batchner.errors import UsageError

DEFAULT_TEXT_COLUMN = "text"
#: The step of a path that leads into each item of a list.
EACH = "[]"
#: The steps that lead to texts, outermost first: `chat[].content` is ("chat", "[]", "content").
TextPath = tuple[str, ...]

LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


class TextColumnError(UsageError):
    """Names and types can be data, as in a CSV file without a header."""

    def __init__(self, cause: str, found: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause}{found}{remedy}")
        self.without_data = f"{cause}{remedy}"


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces mean the same column."""
    return name.strip().casefold()


def spellings(names: Iterable[str], wanted: str) -> list[str]:
    folded = fold(wanted)
    return [name for name in names if fold(name) == folded]


def is_kept(name: str, keep_columns: Sequence[str] | None) -> bool:
    return keep_columns is None or bool(spellings(keep_columns, name))


def or_default(text_columns: Sequence[str]) -> Sequence[str]:
    return text_columns or (DEFAULT_TEXT_COLUMN,)


def check_text_columns(text_columns: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in text_columns:
        if not name.partition(EACH)[0].strip():
            raise UsageError(f"--text-column is {name!r}. Give a column's name.")
        if other := seen.get(fold(_stem(name))):
            raise UsageError(
                f"The text columns {other!r} and {name!r} would add columns of the same name. "
                "Give only one of them."
            )
        seen[fold(_stem(name))] = name


def added_fields(text_columns: Sequence[str], name: str, kind: pa.DataType) -> list[pa.Field]:
    """For each text column, the column that holds one result of type `kind` for each text."""
    return [
        pa.field(f"{_stem(column)}_{name}" if text_columns[1:] else name, in_lists(kind, column))
        for column in or_default(text_columns)
    ]


def in_lists(kind: pa.DataType, column: str | Sequence[str]) -> pa.DataType:
    """The type inside as many lists as this name or path enters."""
    for _ in range(column.count(EACH)):
        kind = pa.list_(kind)
    return kind


def _stem(column: str) -> str:
    return column.strip().replace(EACH, "").replace(".", "_")


def possible_paths(column: str) -> list[TextPath]:
    """What the name may mean, the likelier first: a dot can also be part of a column's name."""
    outer, each, inner = column.partition(EACH)
    rest = re.findall(r"\[\]|(?:(?!\[\])[^.])+", each + inner)
    return list(dict.fromkeys([(outer, *rest), (*outer.split("."), *rest)]))


def find_text_paths(schema: pa.Schema, text_columns: Sequence[str]) -> tuple[TextPath, ...]:
    """The path of each text column, as the schema spells it."""
    is_named = bool(text_columns)
    return tuple(_find_path(schema, column, is_named) for column in or_default(text_columns))


def _find_path(schema: pa.Schema, column: str, is_named: bool) -> TextPath:
    paths = possible_paths(column)
    steps = next((path for path in paths if spellings(schema.names, path[0])), paths[0])
    field, path = pa.field("", pa.struct(schema)), []
    for step in steps:
        kind = field.type
        if is_json_text(field):
            break
        if pa.types.is_null(kind):  # a file in which every list is empty says no more
            path.append(step)
        elif step == EACH and isinstance(kind, LISTS):
            field = kind.value_field
            path.append(step)
        elif step != EACH and pa.types.is_struct(kind) and spellings(kind.names, step):
            field = kind.field(only_spelling(kind.names, step, is_named))
            path.append(field.name)
        else:
            raise TextColumnError(
                f"No text column {column!r}",
                f"; the columns are {_describe(schema)}",
                ". Name the right one with --text-column.",
            )
    kind = plain(field.type)
    if is_json_text(field) or not (is_string(kind) or is_binary(kind) or pa.types.is_null(kind)):
        raise wrong_text_type(column, "mixed types" if is_json_text(field) else str(kind))
    return tuple(path)


def only_spelling(names: Sequence[str], wanted: str, is_named: bool) -> str:
    found = [wanted] if is_named and wanted in names else spellings(names, wanted)
    if len(found) > 1:
        raise UsageError(
            f"The text column could be {' or '.join(map(repr, found))}. "
            "Spell it one way, or choose with --text-column."
        )
    return found[0]


def wrong_text_type(column: str, found: str) -> UsageError:
    return TextColumnError(
        f"The text column {column!r} is not strings",
        f": it holds {found}",
        ". Name strings with --text-column: a.b in an object, a[] or a[].b in a list.",
    )


def _describe(schema: pa.Schema, most: int = 40) -> str:
    names = [repr(name) for field in schema for name in _leaf_names(field.name, field.type)]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more


def _leaf_names(name: str, kind: pa.DataType) -> Iterator[str]:
    if isinstance(kind, LISTS):
        yield from _leaf_names(name + EACH, kind.value_type)
    elif pa.types.is_struct(kind) and kind.num_fields:
        for child in kind:
            yield from _leaf_names(f"{name}.{child.name}", child.type)
    else:
        yield name


def text_fields(paths: Sequence[TextPath]) -> list[pa.Field]:
    """Columns that hold the texts on these paths, and nothing else."""
    fields = []
    for outer, *inner in paths:
        kind = pa.large_string()
        for step in reversed(inner):
            kind = pa.list_(kind) if step == EACH else pa.struct([(step, kind)])
        fields.append(pa.field(outer, kind))
    return widen_fields([], fields)


def text_type(schema: pa.Schema, path: TextPath) -> pa.DataType:
    """The type in which the texts are stored."""
    kind = pa.struct(schema)
    for step in path:
        if not pa.types.is_null(kind):
            kind = kind.value_type if step == EACH else kind.field(step).type
    return plain(kind)
