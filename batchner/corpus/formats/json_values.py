"""Cut a JSON array, or a run of indented objects, into its raw values without loading it whole."""

import json
import re
from collections.abc import Iterator

from batchner.corpus.formats.reader import too_long
from batchner.corpus.formats.stream import RawBlock, Utf8Stream
from batchner.corpus.records import BLOCK_BYTES, MAX_DOCUMENT_BYTES, MAX_NESTING
from batchner.errors import BatchnerError, UsageError

_SEPARATORS = re.compile(r"[ \t\r\n,]*")
# Only the extent of each value is wanted here. Its content is judged record by record.
_SCANNER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)
# A number, word or escape that the end of the buffer cuts in two is shorter than this.
_MARGIN = 16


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
            if not error.msg.startswith("Unterminated") and error.pos < len(text) - _MARGIN:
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


def split_members(text: str) -> dict[str, str]:
    """By key, each `"key": value` of a valid object, as it is written."""
    members, end = {}, text.index("{") + 1
    while text[start := _skip_separators(text, end)] != "}":
        key, end = _SCANNER.raw_decode(text, start)
        _, end = _SCANNER.raw_decode(text, _skip_separators(text, text.index(":", end) + 1))
        members[key] = text[start:end]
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
