"""JSON records one by one, each with its line and its texts, however the file frames them."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from batchner.corpus.column_paths import (
    EACH,
    EVERY_STRING,
    TextPath,
    in_lists,
    or_default,
    possible_paths,
)
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    ENCODING_REMEDY,
    MAX_DOCUMENT_BYTES,
    too_long,
    undecodable,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import MAX_NESTING, key_for
from batchner.corpus.stream import RawBlock, Utf8Stream, line_blocks
from batchner.errors import BatchnerError, UsageError

LINES, ARRAY, INDENTED = "lines", "array", "indented"

_decode = msgspec.json.Decoder().decode
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)|\\.")
_OPENS_INDENTED_OBJECT = re.compile(rb'\s*\{\s*\n\s*(?:"|\Z)')
# JSONL whose first line is bad may open with a bracket too, but goes on without a comma.
_OPENS_ARRAY = re.compile(rb"\s*\[(?![^\n]*[^\s,:\[][ \t\r]*\n\s*[\[{])")
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|.?\x00[^\x00]\x00", re.DOTALL)
_TOO_DEEP = f"Nested more than {MAX_NESTING} levels deep."
# A reject is held in memory on its way to the state folder.
_LONGEST_REJECT = 1 << 30
_SEPARATORS = re.compile(r"[ \t\r\n,]*")
# Only the extent of each value is wanted here. Its content is judged record by record.
_SCANNER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)
# A number, word or escape that the end of the buffer cuts in two is shorter than this.
_MARGIN = 16
_UNFINISHED = re.compile(rf"[-+.\w\\]{{0,{_MARGIN}}}\s*")
_ENDS_ARRAY = re.compile(r"\}\s*\]\s*\Z")


class JsonRecord(NamedTuple):
    line: int
    raw: bytes
    value: dict[str, Any]
    problem: str | None = None  # why it is a reject
    repaired: bool = False
    #: For each text column, what `JsonTextColumn.texts_in` gives.
    texts: Sequence[Any] = ()


def read_json_records(file: InputFile, encoding: str = "utf-8") -> Iterator[JsonRecord]:
    with Utf8Stream(file, encoding) as stream:
        for block in open_blocks(stream)[1]:
            yield from parse_records(block)


def open_blocks(stream: Utf8Stream) -> tuple[str, Iterator[RawBlock]]:
    """How the file frames its records, told by how it opens, and those records."""
    stream.skip_byte_order_mark()
    head = stream.peek(BLOCK_BYTES)
    if _UTF16.match(head):
        raise undecodable(1)
    if _OPENS_ARRAY.match(head):
        return ARRAY, value_blocks(stream, in_array=True)
    if _OPENS_INDENTED_OBJECT.match(head):
        return INDENTED, value_blocks(stream, in_array=False)
    return LINES, line_blocks(stream, longest=_LONGEST_REJECT)


def is_blank(raw: bytes) -> bool:
    # Files joined with cat carry their byte order marks along.
    return not raw.removeprefix(codecs.BOM_UTF8).strip()


def locate_records(block: RawBlock) -> Iterator[tuple[int, int, int]]:
    """The line, start and end of each record."""
    end = 0
    for line, raw in zip(block.lines, block.items, strict=True):
        if not is_blank(raw):
            start = block.data.index(raw, end)
            end = start + len(raw)
            yield line, start, end


def without_surrogates(text: str) -> str:
    """Half a surrogate pair cannot be stored as UTF-8, and becomes U+FFFD."""
    return _SURROGATE.sub("\ufffd", text)


def without_escaped_surrogates(json_text: str) -> str:
    """The same for JSON as it is written, in which nothing else changes."""
    return _ESCAPE.sub(lambda escape: "\ufffd" if escape["half"] else escape[0], json_text)


def parse_records(
    block: RawBlock, columns: Sequence["JsonTextColumn"] = ()
) -> Iterator[JsonRecord]:
    """One that has other values where texts belong is a reject."""
    for line, raw in zip(block.lines, block.items, strict=True):
        value, repaired = {}, False
        try:
            if len(raw) > MAX_DOCUMENT_BYTES:
                raise _BadRecordError(too_long("The record"))
            try:
                parsed = _decode(raw)
            except (ValueError, RecursionError):
                if is_blank(raw):
                    continue
                parsed, repaired = _parse_leniently(raw.removeprefix(codecs.BOM_UTF8))
            if type(parsed) is not dict:
                raise _BadRecordError("Not a JSON object.")
            if raw.count(b"{") + raw.count(b"[") > MAX_NESTING and _is_too_deep(parsed):
                raise _BadRecordError(_TOO_DEEP)
            value = parsed
            texts = [column.texts_in(value) for column in columns]
        except _BadRecordError as error:
            yield JsonRecord(line, raw, value, str(error))
        else:
            yield JsonRecord(line, raw, value, None, repaired, texts)


def parse_regular(block: RawBlock) -> list[dict[str, Any]]:
    """The values of records that are known to need no rejecting or repairing."""
    try:
        return list(map(_decode, filter(None, block.items)))
    except ValueError:  # as for NaN, or a line of spaces
        return [record.value for record in parse_records(block)]


def _parse_leniently(raw: bytes) -> tuple[Any, bool]:
    """The standard library also takes NaN and Infinity. Says whether the record was repaired."""
    try:
        written = raw.decode()
        value = json.loads(written)
        if "\\ud" in written.lower() and (mended := without_escaped_surrogates(written)) != written:
            return json.loads(mended), True
        return value, False
    except UnicodeDecodeError:
        problem = f"Not UTF-8. {ENCODING_REMEDY}"
    except json.JSONDecodeError as error:
        problem = f"Not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
    except ValueError:
        problem = "An integer has too many digits."
    except RecursionError:
        problem = _TOO_DEEP
    raise _BadRecordError(problem)


def _is_too_deep(value: dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


class _BadRecordError(Exception):
    """Its message is the reason for a reject."""


class JsonTextColumn:
    """Looks for the texts of one column in parsed records."""

    def __init__(self, name: str) -> None:
        self.name, self.paths = name, possible_paths(name)
        self.problem = f"The text in {name!r} is neither a string nor null."

    def texts_in(self, record: dict[str, Any]) -> Any:
        """A string or None, inside as many lists as the column's name enters."""
        for path in self.paths:
            if (texts := self._texts_at(record, path)) is not None:
                return texts
        return None

    def _texts_at(self, value: Any, steps: Sequence[str]) -> Any:
        if value is None or (not steps and type(value) is str):
            return value
        if steps and steps[0] == EACH and type(value) is list:
            return [self._texts_at(item, steps[1:]) for item in value]
        if steps and steps[0] != EACH and type(value) is dict:
            return self._texts_at(value.get(key_for(steps[0], value)), steps[1:])
        raise _BadRecordError(self.problem)


class _EveryString(JsonTextColumn):
    """All the strings of a record, as one list."""

    def texts_in(self, record: dict[str, Any]) -> list[str]:
        return [text for _, text in strings_in(record)]


def json_text_columns(text_columns: Sequence[str]) -> list[JsonTextColumn]:
    if EVERY_STRING in text_columns:
        return [_EveryString(EVERY_STRING + EACH)]
    return list(map(JsonTextColumn, or_default(text_columns)))


def strings_in(value: Any, at: TextPath = ()) -> Iterator[tuple[TextPath, str]]:
    """Each with its path. Keys are names, and not among them."""
    if type(value) is str:
        yield at, value
    elif type(value) is list:
        for item in value:
            yield from strings_in(item, (*at, EACH))
    elif type(value) is dict:
        for key, item in value.items():
            yield from strings_in(item, (*at, key))


def row_texts_of(
    texts: Sequence[Any], columns: Sequence[JsonTextColumn], paths: Sequence[TextPath]
) -> RowTexts:
    """From the `texts` of good records, one after the other, and a path for each column."""
    arrays = (
        pa.array(texts[index :: len(columns)], in_lists(pa.large_string(), column.name))
        for index, column in enumerate(columns)
    )
    return RowTexts(tuple(paths), tuple(arrays))


def split_values(data: bytes, line: int, offset: int = 0, final: bool = True) -> RawBlock:
    """The whole values at the start of `data`, up to a closing bracket."""
    text = data.decode("latin-1")  # one character a byte, so that positions are offsets
    items, lines, first_line, end, counted = [], [], line, 0, 0
    while (start := _skip_separators(text, end)) < len(text) and text[start] != "]":
        line += text.count("\n", counted, start)
        counted = start
        try:
            stop = _SCANNER.raw_decode(text, start)[1]
        except RecursionError:
            raise UsageError(
                f"Line {line} is nested more than {MAX_NESTING} levels deep. Flatten or remove it."
            ) from None
        except json.JSONDecodeError as error:
            line += text.count("\n", start, error.pos)
            if error.msg.startswith("Unterminated"):
                may_be_cut = not (final and _ENDS_ARRAY.search(text[-4 * _MARGIN :]))
            else:
                may_be_cut = bool(_UNFINISHED.fullmatch(text, error.pos))
            if not may_be_cut:
                raise _malformed(line, error.msg) from None
            if final:
                raise _cut_short(line) from None
            break
        if not final and stop > len(text) - _MARGIN and text[start] != "{":
            break
        items.append(data[start:stop])
        lines.append(line)
        end = stop
    return RawBlock(offset, data[:end], first_line, items, lines)


def split_members(text: str) -> dict[str, tuple[str, str]]:
    """By key, each member of a valid object as it is written: up to its value, and the value."""
    members, end = {}, text.index("{") + 1
    while text[start := _skip_separators(text, end)] != "}":
        key, end = _SCANNER.raw_decode(text, start)
        middle = _skip_separators(text, text.index(":", end) + 1)
        _, end = _SCANNER.raw_decode(text, middle)
        members[key] = text[start:middle], text[middle:end]
    return members


def value_blocks(stream: Utf8Stream, in_array: bool) -> Iterator[RawBlock]:
    """The rest of the stream, in blocks of whole values."""
    line, size = 1, BLOCK_BYTES
    if in_array:
        line += stream.read(stream.peek(size).index(b"[") + 1).count(b"\n")
    while True:
        data = stream.peek(size)
        is_last = len(data) < size
        # A value that is still being written is left for the next run.
        is_cut = is_last and not in_array and stream.file.is_growing()
        block = split_values(data, line, stream.position, final=is_last and not is_cut)
        if block.items:
            yield block
            line, size = line + stream.read(len(block.data)).count(b"\n"), BLOCK_BYTES
        elif is_cut:
            return
        elif is_last:
            break
        elif size > MAX_DOCUMENT_BYTES:
            raise too_long(f"The value at line {line}")
        else:
            size = min(2 * size, MAX_DOCUMENT_BYTES + 2 * _MARGIN)
    rest = data.strip(b" \t\r\n,")
    if in_array and not rest:
        raise _cut_short(line)
    if rest != (b"]" if in_array else b""):
        raise _malformed(line, "more follows the closing bracket")


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _malformed(line: int, cause: str) -> UsageError:
    return UsageError(
        f"Line {line} is not valid JSON ({cause}). Correct it, or save the file with one "
        "object a line, where a bad record does not stop the others."
    )


def _cut_short(line: int) -> BatchnerError:
    return BatchnerError(f"The JSON is cut short at line {line}. Run again once it is whole.")
