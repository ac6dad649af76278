"""What the names in --text-column and --keep-columns mean: paths into a file's columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from batchner.corpus.nested import LISTS, with_child_fields
from batchner.corpus.schema import (
    fold,
    is_binary,
    is_json_text,
    is_string,
    plain,
    spellings,
)
from batchner.errors import UsageError

DEFAULT_TEXT_COLUMN = "text"
#: As a text column, it stands for every string in a row, however deep.
EVERY_STRING = "*"
#: The step of a path that leads into each item of a list.
EACH = "[]"
#: The steps that lead to texts, outermost first: `chat[].content` is ("chat", "[]", "content").
TextPath = tuple[str, ...]


def or_default(text_columns: Sequence[str]) -> Sequence[str]:
    return text_columns or (DEFAULT_TEXT_COLUMN,)


def check_text_columns(text_columns: Sequence[str]) -> None:
    if EVERY_STRING in text_columns and text_columns[1:]:
        raise UsageError("--text-column '*' covers every string already. Give it alone.")
    for name, uses in Counter(text_columns).items():
        if not name.partition(EACH)[0].strip():
            raise UsageError(f"--text-column is {name!r}. Give a column's name.")
        if uses > 1:
            raise UsageError(f"The text column {name!r} occurs twice. Give it once, or rename one.")


def added_fields(text_columns: Sequence[str], name: str, kind: pa.DataType) -> list[pa.Field]:
    """For each text column, the column that holds one result of type `kind` for each text."""
    if not text_columns[1:]:
        return [pa.field(name, in_lists(kind, or_default(text_columns)[0]))]
    fields: dict[str, pa.Field] = {}
    for position, column in enumerate(text_columns, 1):
        stem = column.strip().replace(EACH, "").replace(".", "_")
        while fold(stem) in fields:
            stem = f"{stem}_{position}"
        fields[fold(stem)] = pa.field(f"{stem}_{name}", in_lists(kind, column))
    return list(fields.values())


def in_lists(kind: pa.DataType, column: str | Sequence[str]) -> pa.DataType:
    """The type inside as many lists as this name or path enters."""
    for _ in range(column.count(EACH)):
        kind = pa.list_(kind)
    return kind


def possible_paths(column: str) -> list[TextPath]:
    """What the name may mean, the likelier first: a dot can also be part of a column's name."""
    outer, each, inner = column.partition(EACH)
    rest = re.findall(r"\[\]|(?:(?!\[\])[^.])+", each + inner)
    return list(dict.fromkeys([(outer, *rest), (*outer.split("."), *rest)]))


def likeliest_path(names: Sequence[str], column: str) -> TextPath:
    """What it means in a row that has columns of these names."""
    paths = possible_paths(column)
    return next((path for path in paths if spellings(names, path[0])), paths[0])


def find_text_paths(schema: pa.Schema, text_columns: Sequence[str]) -> tuple[TextPath, ...]:
    """The path of each text column, as the schema spells it."""
    if EVERY_STRING in text_columns:
        return tuple(path for path, field in leaves(schema) if _holds_strings(field.type))
    is_named = bool(text_columns)
    return tuple(_find_path(schema, column, is_named) for column in or_default(text_columns))


def named_text_columns(schema: pa.Schema, text_columns: Sequence[str]) -> Sequence[str]:
    """With '*' spelt out. For a settled schema, they are the columns of every chunk's texts."""
    if EVERY_STRING not in text_columns:
        return or_default(text_columns)
    return list(map(name_of, find_text_paths(schema, text_columns)))


def lacking_columns(schema: pa.Schema, text_columns: Sequence[str]) -> list[str]:
    """For each text column of which the schema has nothing, its outermost name."""
    outer = (likeliest_path(schema.names, column)[0] for column in text_columns)
    return [name for name in outer if name != EVERY_STRING and not spellings(schema.names, name)]


def _holds_strings(kind: pa.DataType) -> bool:
    return is_string(plain(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def _find_path(schema: pa.Schema, column: str, is_named: bool) -> TextPath:
    field, path = pa.field("", pa.struct(schema)), []
    for step in likeliest_path(schema.names, column):
        kind = field.type
        if is_json_text(field):
            break
        if pa.types.is_null(kind):  # a file in which every list is empty says no more
            path.append(step)
        elif step == EACH and isinstance(kind, LISTS):
            field = kind.field(0)
            path.append(step)
        elif step != EACH and pa.types.is_struct(kind) and spellings(kind.names, step):
            field = kind.field(only_spelling(kind.names, step, is_named))
            path.append(field.name)
        else:
            raise text_column_error(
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


def refuse_inner_spellings(schema: pa.Schema, path: TextPath) -> None:
    """Where rows spell a nested key in two ways, the texts under one would go unread."""
    for end, step in enumerate(path[1:], 1):
        holder = field_at(schema, path[:end]).type
        if pa.types.is_struct(holder) and len(found := spellings(holder.names, step)) > 1:
            raise UsageError(
                f"The texts of {name_of(path)!r} are under {' and '.join(map(repr, found))}. "
                "Spell the key one way, or read every string with --text-column '*'."
            )


def text_column_error(cause: str, found: str, remedy: str) -> UsageError:
    """Names and types can be data, as in a CSV file without a header."""
    return UsageError(cause + found + remedy, sealed=cause + remedy)


def wrong_text_type(column: str, found: str) -> UsageError:
    return text_column_error(
        f"The text column {column!r} is not strings",
        f": it holds {found}",
        ". Name strings with --text-column: a.b in an object, a[] or a[].b in a list.",
    )


def _describe(schema: pa.Schema, most: int = 40) -> str:
    names = [repr(name_of(path)) for path, _ in leaves(schema)]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more


def name_of(path: TextPath) -> str:
    # Brackets in a key, as web forms have them, must not pass for a list.
    steps = (step if step == EACH else step.replace(EACH, "[ ]") for step in path)
    return ".".join(steps).replace(f".{EACH}", EACH)


def field_name(path: TextPath) -> str:
    return next((step for step in reversed(path) if step != EACH), "")


def leaves(fields: Iterable[pa.Field], at: TextPath = ()) -> Iterator[tuple[TextPath, pa.Field]]:
    """The innermost fields, each with its path."""
    for field in fields:
        path, kind = (*at, field.name), field.type
        if isinstance(kind, LISTS):
            yield from leaves([kind.field(0).with_name(EACH)], path)
        elif pa.types.is_struct(kind) and kind.num_fields:
            yield from leaves(kind, path)
        else:
            yield path, field


def kept_paths(schema: pa.Schema, keep_columns: Sequence[str]) -> list[TextPath]:
    """The paths of the leaves that lie in these columns or fields, in any spelling."""
    found = [(tuple(map(fold, path)), path, field) for path, field in leaves(schema)]
    kept = []
    for column in keep_columns:
        wanted = tuple(map(fold, likeliest_path(schema.names, column)))
        for steps, path, field in found:
            if steps[: len(wanted)] == wanted:
                kept.append(path)
            elif wanted[: len(steps)] == steps and is_json_text(field):
                raise UsageError(
                    f"--keep-columns names {column}, but {name_of(path)} has mixed types or too "
                    "many keys to be taken apart. Keep all of it, or none."
                )
    return kept


def absent_columns(schema: pa.Schema, keep_columns: Sequence[str]) -> list[str]:
    return [column for column in keep_columns if not kept_paths(schema, [column])]


def cut_to(fields: Iterable[pa.Field], paths: Iterable[TextPath]) -> list[pa.Field]:
    """The fields on these paths, without what lies beside them."""
    rests: dict[str, list[TextPath]] = {}
    for path in paths:
        rests.setdefault(path[0], []).append(path[1:])
    return [_cut(field, rests[field.name]) for field in fields if field.name in rests]


def _cut(field: pa.Field, paths: list[TextPath]) -> pa.Field:
    kind = field.type
    if not all(paths) or not kind.num_fields or pa.types.is_map(kind):
        return field
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(cut_to(kind, paths)))
    item = _cut(kind.field(0), [path[1:] for path in paths])
    return field if item == kind.field(0) else field.with_type(with_child_fields(kind, [item]))


def field_at(fields: Iterable[pa.Field], path: TextPath) -> pa.Field:
    """The field to which the path leads, or the one in which it ends early."""
    field = pa.field("", pa.struct(fields))
    for step in path:
        if field.type.num_fields:
            field = field.type.field(0 if step == EACH else step)
    return field
