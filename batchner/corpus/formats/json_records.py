"""Parse JSON records one by one, each with its line, whatever the file's layout."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from batchner.corpus.columns import EACH, possible_paths, spellings
from batchner.corpus.formats.json_values import value_blocks
from batchner.corpus.formats.reader import ENCODING_REMEDY, too_long, undecodable
from batchner.corpus.formats.stream import RawBlock, Utf8Stream, line_blocks
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, MAX_DOCUMENT_BYTES, MAX_NESTING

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


class JsonRecord(NamedTuple):
    line: int
    raw: bytes
    value: dict[str, Any]
    problem: str | None = None  # why it is a reject
    repaired: bool = False


def read_json_records(file: InputFile, encoding: str = "utf-8") -> Iterator[JsonRecord]:
    with closing(Utf8Stream(file, encoding)) as stream:
        for block in open_blocks(stream)[1]:
            yield from parse_records(block)


def open_blocks(stream: Utf8Stream) -> tuple[str, Iterator[RawBlock]]:
    """The file's layout, told by how it opens, and its raw records."""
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


def parse_records(block: RawBlock) -> Iterator[JsonRecord]:
    for line, raw in zip(block.lines, block.items, strict=True):
        if len(raw) > MAX_DOCUMENT_BYTES:
            yield JsonRecord(line, raw, {}, str(too_long("The record")))
            continue
        try:
            value, problem, repaired = _decode(raw), None, False
        except (ValueError, RecursionError):
            if is_blank(raw):
                continue
            value, problem, repaired = _parse_leniently(raw.removeprefix(codecs.BOM_UTF8))
        if type(value) is not dict:
            value, problem, repaired = {}, problem or "Not a JSON object.", False
        elif raw.count(b"{") + raw.count(b"[") > MAX_NESTING and _is_too_deep(value):
            value, problem, repaired = {}, _TOO_DEEP, False
        yield JsonRecord(line, raw, value, problem, repaired)


def parse_regular(block: RawBlock) -> list[dict[str, Any]]:
    """The values of records that are known to need no rejecting or repairing."""
    values = []
    for raw in filter(None, block.items):
        try:
            values.append(_decode(raw))
        except ValueError:
            alone = block._replace(items=[raw], lines=[0])
            values += [record.value for record in parse_records(alone)]
    return values


def _parse_leniently(raw: bytes) -> tuple[Any, str | None, bool]:
    """The standard library also takes NaN, Infinity and half a surrogate pair, and writes them."""
    try:
        value = json.loads(raw.decode())
        if b"\\ud" in raw or b"\\uD" in raw:
            mended = without_escaped_surrogates(raw.decode())
            return json.loads(mended), None, mended != raw.decode()
    except UnicodeDecodeError:
        return None, f"Not UTF-8. {ENCODING_REMEDY}", False
    except json.JSONDecodeError as error:
        return (
            None,
            f"Not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}.",
            False,
        )
    except ValueError:
        return None, "An integer has too many digits.", False
    except RecursionError:
        return None, _TOO_DEEP, False
    return value, None, False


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


class _NotTextError(Exception):
    """Its message is the reason for a reject."""


class JsonTextColumn:
    """Looks for the texts of one column in parsed records."""

    def __init__(self, name: str) -> None:
        self.name, self.paths = name, possible_paths(name)
        self.outer_key = self.paths[0][0]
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
            keys = [steps[0]] if steps[0] in value else spellings(value, steps[0])
            return self._texts_at(value[keys[0]], steps[1:]) if keys else None
        raise _NotTextError(self.problem)


def with_texts(
    block: RawBlock, columns: Sequence[JsonTextColumn]
) -> Iterator[tuple[JsonRecord, list[Any]]]:
    """Each record with the texts of each column. One that has other values there is a reject."""
    for record in parse_records(block):
        try:
            texts = [column.texts_in(record.value) for column in columns]
        except _NotTextError as error:
            record, texts = record._replace(problem=str(error)), []
        yield record, texts
