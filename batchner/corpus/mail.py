"""Mail, as single messages and as mailboxes: a row for each message and each attachment."""

import email
import email.policy
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from datetime import datetime
from email.errors import CloseBoundaryNotFoundDefect, InvalidBase64LengthDefect
from email.message import Message
from email.utils import getaddresses, parsedate_to_datetime
from functools import partial
from itertools import pairwise
from typing import NoReturn

import pyarrow as pa

from batchner.corpus.documents import (
    MAX_FILE_BYTES,
    PAGE_COLUMNS,
    PATH_AND_TEXT,
    DocumentReader,
    PendingRow,
    UnreadableError,
    Values,
    chunk_of,
    decoded_as,
    survey_of,
    visible_text,
    widened,
)
from batchner.corpus.input_file import CODECS, InputFile, format_of
from batchner.corpus.json_records import without_surrogates
from batchner.corpus.records import BLOCK_BYTES, Block, Chunk, ReadOptions, Survey, reader_of
from batchner.corpus.stream import BlockReader, Utf8Stream
from batchner.errors import UsageError

_HEADER_COLUMNS = {
    "sender": pa.string(),
    "recipients": pa.list_(pa.string()),
    "date": pa.string(),
    "subject": pa.string(),
}
# Not every program escapes a "From " in a body, so the line must look the part, and lead a header.
_ENVELOPE = re.compile(
    rb"From (?<=[\r\n]From )(?:[^\r\n]{0,999}?\d:\d\d[^\r\n]{0,99}|-? ?)(?:\r\n?|\n)[!-9;-~]+:"
)
_ESCAPED_FROM = re.compile(rb">(?<=[\r\n]>)(?=>*From )")
_WORDS_ENCODING = re.compile(r"(?<==\?)[\w-]+(?=\?[bBqQ]\?)")
_USUAL_HEADERS = ("from", "to", "subject", "date", "received", "message-id", "content-type")
_TRANSFER_ENCODING = "content-transfer-encoding"
_ENCRYPTED_TYPES = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_ENCRYPTED = "The message is encrypted. Export it decrypted."
#: For attachments whose name tells nothing.
_FORMAT_BY_TYPE = {
    "text/html": "html",
    "application/pdf": "pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "word",
    "application/json": "text",
    "message/rfc822": "mail",
}


class MailReader(BlockReader):
    """One message. A block's `line` is the number of its first message."""

    columns = pa.schema(PATH_AND_TEXT | _HEADER_COLUMNS | PAGE_COLUMNS)
    # Each part of a message has an encoding of its own, so the bytes must come as they are.
    stream_encoding = "utf-8"

    @staticmethod
    def messages(data: bytes) -> list[tuple[int, bytes]]:
        """Each with its offset."""
        return [(0, data)]

    @staticmethod
    def documents(raw: bytes, name: str, number: int, encoding: str) -> list[PendingRow]:
        return _documents_in(raw, name, encoding)

    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        blocks: list[Block] = []
        rows, number = 0, 1
        with Utf8Stream(file, cls.stream_encoding) as stream:
            for offset, data in cls._whole_messages(stream):
                seekable, size = stream.is_seekable or not blocks, min(len(data), BLOCK_BYTES)
                block = Block(rows, size, seekable, offset, len(data), number)
                for _, raw in cls.messages(data):
                    rows += len(cls.documents(raw, file.name, number, options.encoding))
                    number += 1
                if rows > block.first_row:
                    blocks.append(block)
        return survey_of(cls.columns, options, rows, blocks)

    @classmethod
    def _whole_messages(cls, stream: Utf8Stream) -> Iterator[tuple[int, bytes]]:
        """Blocks with their offsets. A message that is still being written is left for later."""
        size, is_last = BLOCK_BYTES, False
        while not is_last:
            data = stream.peek(size)
            is_last = len(data) < size
            if is_last and not (stream.file.is_appendable and stream.file.is_growing()):
                yield stream.position, data
            elif end := max((start for start, _ in cls.messages(data)), default=0):
                yield stream.position, stream.read(end)
                size = BLOCK_BYTES
            elif size > MAX_FILE_BYTES:
                raise UsageError(
                    f"A message is over the limit of {MAX_FILE_BYTES >> 20} MiB. Remove it."
                )
            else:
                size = min(4 * size, MAX_FILE_BYTES + 1)

    def parse(self, data: bytes, block: Block) -> Chunk:
        documents = (
            document._replace(line=number)
            for number, (_, raw) in enumerate(self.messages(data), block.line)
            for document in self.documents(raw, self.file.name, number, self.options.encoding)
        )
        return chunk_of(self, block.first_row, documents)

    def record_ends(self, data: bytes) -> Iterator[int]:
        for start, raw in self.messages(data):
            yield from (start + len(raw.rstrip()) for _ in self.documents(raw, "", 0, "utf-8"))


class MailboxReader(MailReader):
    @staticmethod
    def messages(data: bytes) -> list[tuple[int, bytes]]:
        edges = [0, *(found.start() for found in _ENVELOPE.finditer(data)), len(data)]
        return [(start, raw) for start, end in pairwise(edges) if (raw := data[start:end]).strip()]

    @staticmethod
    def documents(raw: bytes, name: str, number: int, encoding: str) -> list[PendingRow]:
        return _documents_in(_ESCAPED_FROM.sub(b"", raw), f"{name}#{number}", encoding)


class _PlainHeaders(email.policy.Compat32):
    """Headers as plain strings. The newer policy parses each one that is looked at."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        raw = value.encode("ascii", "surrogateescape")
        try:
            return " ".join(raw.decode().split())
        except UnicodeDecodeError:
            return " ".join(raw.decode("cp1252", "replace").split())


def _documents_in(raw: bytes, path: str, encoding: str) -> list[PendingRow]:
    """Their number must not depend on what is installed, nor on whether they can be read."""
    try:
        return list(_documents_of(_parsed(raw), path, encoding))
    except (RecursionError, ValueError, TypeError):
        return [PendingRow(path, partial(_refuse, "The message is broken."))]


def _parsed(raw: bytes) -> Message:
    return email.message_from_bytes(raw.removeprefix(BOM_UTF8).lstrip(), policy=_PlainHeaders())


def _attached_message(part: Message) -> Message:
    if part.is_multipart():
        if part.get(_TRANSFER_ENCODING, "").lower() != "base64":
            return _parts(part)[0]
        # The standard forbids this, so the parser took the code for a message without headers.
        part = _parts(part)[0]
        part[_TRANSFER_ENCODING] = "base64"
    return _parsed(part.get_payload(decode=True) or b"")  # type: ignore[arg-type]


def _documents_of(message: Message, path: str, encoding: str) -> Iterator[PendingRow]:
    attachments = [part for part in _leaves(message) if not _is_body(part)]
    names = [_name_of(part) or f"attachment-{n}" for n, part in enumerate(attachments, 1)]
    formats = list(map(_format_of, attachments, names))
    not_read = [name for name, format in zip(names, formats, strict=True) if not format]
    if _has_defect(message, CloseBoundaryNotFoundDefect):
        not_read.append("the end, which is missing")
    yield PendingRow(path, partial(_body_values, message, not_read, encoding))
    for number, (part, name, format) in enumerate(zip(attachments, names, formats, strict=True), 1):
        if format == "mail":
            yield from _documents_of(_attached_message(part), f"{path}/{name}", encoding)
        elif format and issubclass(reader := reader_of(format), DocumentReader):
            reader.check_library()
            read = partial(_attachment_values, message, part, number, reader, encoding)
            yield PendingRow(f"{path}/{name}", read)


def _parts(part: Message) -> list[Message]:
    return part.get_payload()  # type: ignore[return-value]


def _content(part: Message) -> bytes:
    content = part.get_payload(decode=True) or b""
    if _has_defect(part, InvalidBase64LengthDefect):  # it would come undecoded
        _refuse("It is broken or cut short. Export the message again.")
    return content  # type: ignore[return-value]


def _has_defect(part: Message, kind: type) -> bool:
    return any(isinstance(defect, kind) for defect in part.defects)


def _is_container(part: Message) -> bool:
    return part.is_multipart() and part.get_content_maintype() == "multipart"


def _leaves(part: Message) -> Iterator[Message]:
    if not _is_container(part):
        yield part
        return
    for child in _parts(part):
        yield from _leaves(child)


def _name_of(part: Message) -> str:
    return _decoded_words(part.get_filename() or "")


def _is_body(part: Message) -> bool:
    is_attached = part.get_content_disposition() == "attachment" or part.get_filename()
    return part.get_content_type() in ("text/plain", "text/html") and not is_attached


def _format_of(attachment: Message, name: str) -> str | None:
    """None if it cannot be read. A table in an attachment is read as the text that it is."""
    named = format_of(name) if name.rpartition(".")[2].lower() not in CODECS else None
    if named in ("csv", "tsv", "json", "jsonl"):
        return "text"
    if named == "mail" or (named and issubclass(reader_of(named), DocumentReader)):
        return named
    is_text = attachment.get_content_maintype() == "text"
    return _FORMAT_BY_TYPE.get(attachment.get_content_type(), "text" if is_text else None)


def _body_values(message: Message, not_read: list[str], encoding: str) -> Values:
    if not any(name in message for name in _USUAL_HEADERS):
        _refuse("It has none of the headers of a mail. Export the message again.")
    text = _body(message, encoding)
    return _header_values(message) | {"text": text, "not_read": not_read}


def _body(part: Message, encoding: str) -> str:
    kind = part.get_content_type()
    if kind in _ENCRYPTED_TYPES:
        _refuse(_ENCRYPTED)
    if _is_container(part) and kind == "multipart/alternative":
        return _chosen_body(_parts(part), encoding)
    if _is_container(part):
        return "\n\n".join(filter(None, (_body(child, encoding) for child in _parts(part))))
    if kind.startswith("multipart/"):
        _refuse("The message is broken: its parts cannot be told apart. Export it again.")
    if not _is_body(part):
        return ""
    if kind == "text/html":
        return visible_text(_content(part), encoding, part.get_content_charset())
    text = decoded_as(_content(part), part.get_content_charset(), encoding).strip()
    if text.startswith("-----BEGIN PGP MESSAGE-----"):
        _refuse(_ENCRYPTED)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _chosen_body(alternatives: list[Message], encoding: str) -> str:
    """The first is the plainest, but it may only say that the message is in HTML."""
    chosen = ""
    for part in alternatives:
        with suppress(UnreadableError) if chosen else nullcontext():
            if len(text := _body(part, encoding)) > 2 * len(chosen):
                chosen = text
    return chosen


def _attachment_values(
    message: Message, part: Message, number: int, reader: type[DocumentReader], encoding: str
) -> Values:
    try:
        values = reader.extract(_content(part), encoding, part.get_content_charset())
    except UnreadableError as error:
        _refuse(f"Attachment {number}: {error}")
    return _header_values(message) | values


def _header_values(message: Message) -> Values:
    return {
        "sender": ", ".join(_addresses(message, "from")) or None,
        "recipients": [each for name in ("to", "cc", "bcc") for each in _addresses(message, name)],
        "date": _date(message.get("date", "")),
        "subject": message["subject"] and _decoded_words(message["subject"]),
    }


def _date(written: str) -> str | None:
    with suppress(ValueError):
        return datetime.fromisoformat(written).isoformat()
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(written)
        # The parser takes AM and PM for unknown time zones.
        if half := re.search(r"\d ([AP])M\b", written.upper()):
            date = date.replace(hour=date.hour % 12 + 12 * (half[1] == "P"))
        return date.isoformat()
    return None


def _addresses(message: Message, header: str) -> Iterator[str]:
    """As `Name <address>`. What is not a list of addresses stays as it is written."""
    for written in message.get_all(header, ()):
        pairs = []
        with suppress(RecursionError):
            pairs = getaddresses([written])
        if pairs and all("@" in address for _, address in pairs):
            yield from (f"{_decoded_words(n)} <{a}>" if n else a for n, a in pairs)
        elif written:
            yield _decoded_words(written)


def _decoded_words(header: str) -> str:
    """As in =?utf-8?q?Malm=C3=B6?=."""
    if "=?" in header:
        with suppress(ValueError, LookupError):
            header = _WORDS_ENCODING.sub(lambda name: widened(name[0]), header)
            header = str(email.policy.default.header_factory("subject", header))
    return without_surrogates(header)


def _refuse(reason: str) -> NoReturn:
    raise UnreadableError(reason)
