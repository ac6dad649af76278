"""Files that are one row each: plain text, web pages, PDF and Word.

The libraries here are given bytes, and fetch nothing that a document links to.
"""

import codecs
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from html.parser import HTMLParser
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from batchner.corpus.column_paths import find_text_paths, lacking_columns, or_default
from batchner.corpus.input_file import READ_ERRORS, InputFile
from batchner.corpus.json_records import without_surrogates
from batchner.corpus.pdf_process import read_pdf
from batchner.corpus.records import (
    BLOCK_BYTES,
    ENCODING_REMEDY,
    MAX_DOCUMENT_BYTES,
    Block,
    Chunk,
    FormatReader,
    ReadOptions,
    Reject,
    Survey,
    pack_schema,
    too_long,
    undecodable,
)
from batchner.corpus.row_texts import RowTexts
from batchner.errors import UsageError
from batchner.printable import counted

MAX_FILE_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 128 << 20

PATH_AND_TEXT = {"path": pa.string(), "text": pa.string()}
_NOT_READ_COLUMN = {"not_read": pa.list_(pa.string())}
PAGE_COLUMNS = {"page_starts": pa.list_(pa.int32())} | _NOT_READ_COLUMN
#: A document's values by column.
Values = dict[str, Any]

_OCR_REMEDY = "If it is a scan, run it through OCR."
# Writers name these, and use characters that only the wider encoding has. Python does not know
# the last four names.
_WIDER_ENCODINGS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "x-sjis": "cp932",
    "windows-31j": "cp932",
    "windows-874": "cp874",
    "iso-8859-8-i": "cp1255",
}


class UnreadableError(Exception):
    """Its message is the reason for a reject, and quotes nothing."""


class PendingRow(NamedTuple):
    """A row, or a reject, once it is read."""

    path: str
    read: Callable[[], Values]
    #: In a mailbox, the number of its message.
    line: int = 1


class DocumentReader(FormatReader):
    """A format needs only `extract`, which serves for attachments too."""

    columns = pa.schema(PATH_AND_TEXT)
    #: The module of the extra `documents` that it takes.
    library: ClassVar[str | None] = None

    @staticmethod
    def extract(data: bytes, encoding: str, declared: str | None = None) -> Values:
        """The text, and any further columns. A mail may have `declared` the data's encoding."""
        return {"text": decoded_as(data, declared, encoding)}

    @classmethod
    def check_library(cls) -> None:
        if cls.library and not find_spec(cls.library):
            raise UsageError(
                "Reading PDF and Word takes the extra 'documents'. Install it with: "
                "pip install 'batchner[documents]'"
            )

    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        """The file stays closed, since it is one record whatever it holds."""
        cls.check_library()
        size = min(file.size, BLOCK_BYTES)  # a large one is mostly pictures
        return survey_of(cls.columns, options, 1, [Block(0, size, seekable=True)])

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        return 0, chunk_of(self, 0, [PendingRow(self.file.name, self._values)])

    def _values(self) -> Values:
        if self.file.size <= MAX_FILE_BYTES:
            with self.file.open() as stream:
                data = stream.read(MAX_FILE_BYTES + 1 if self.file.compression else self.file.size)
            if len(data) <= MAX_FILE_BYTES:
                return self.extract(data, self.options.encoding)
        raise UnreadableError(f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")


def survey_of(columns: pa.Schema, options: ReadOptions, rows: int, blocks: list[Block]) -> Survey:
    """Beside mail, a PDF has a null subject. But it must have one of the text columns."""
    asked = or_default(options.text_columns)
    if len(absent := lacking_columns(columns, asked)) < len(asked):
        columns = pa.schema([*columns, *((name, pa.null()) for name in dict.fromkeys(absent))])
    paths = find_text_paths(columns, options.text_columns)
    return Survey(rows, pack_schema(columns), tuple(blocks), paths)


def chunk_of(reader: FormatReader, first_row: int, documents: Iterable[PendingRow]) -> Chunk:
    """In place of a whole file, a reject holds the document's path."""
    rows, rejects = {}, []
    for row, (path, read, line) in enumerate(documents, first_row):
        try:
            values = read()
            if len(values["text"]) > MAX_DOCUMENT_BYTES:
                raise UnreadableError(str(too_long("The text")))
            rows[row] = values | {"path": path}
        except UnreadableError as error:
            rejects.append(Reject(row, line, str(error), path.encode()))
    types = {field.name: field.type for field in reader.columns}
    names = reader.wanted_columns or ["path"]
    table = pa.table(
        {
            name: pa.array([each.get(name) for each in rows.values()], types.get(name, pa.null()))
            for name in names
        }
    )
    partly_read = tuple(row for row, values in rows.items() if values.get("not_read"))
    return Chunk(table, RowTexts.of(table, reader.text_paths), tuple(rejects), (), partly_read)


def decoded_as(data: bytes, declared: str | None, encoding: str) -> str:
    """In the first of these that fits: UTF-8, what the document declares, and that of the run.

    Declarations are often wrong, and text beyond ASCII is hardly ever UTF-8 by chance.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        declared = "utf-16"
    for name in filter(None, [None if data.isascii() else "utf-8", declared, encoding]):
        with suppress(LookupError, ValueError):
            text = data.decode(widened(name)).removeprefix("\ufeff")
            if "\0" not in text[:4]:  # without its mark, UTF-16 passes for any other encoding
                return without_surrogates(text)
    raise UnreadableError(f"The text is not {encoding}. {ENCODING_REMEDY}")


def widened(encoding: str) -> str:
    with suppress(LookupError):
        encoding = codecs.lookup(encoding).name
    return _WIDER_ENCODINGS.get(encoding.lower(), encoding)


class TextReader(DocumentReader):
    """The text as it is stored. What cannot be decoded fails the file, as in CSV."""

    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        size = len(_read_as_utf8(file, options.encoding))
        return survey_of(cls.columns, options, 1, [Block(0, size, seekable=True)])

    def _values(self) -> Values:
        return {"text": _read_as_utf8(self.file, self.options.encoding)}


def _read_as_utf8(file: InputFile, encoding: str) -> bytes:
    """In pieces, since one emoji makes a Python string take four bytes for every character."""
    decoder, pieces, size = codecs.getincrementaldecoder(encoding)(), [], 0
    with file.open() as stream:
        try:
            while data := stream.read(BLOCK_BYTES):
                size += len(data)
                if size > MAX_DOCUMENT_BYTES:
                    raise too_long("The text")
                pieces.append(decoder.decode(data).encode())
            pieces.append(decoder.decode(b"", final=True).encode())
        except UnicodeDecodeError as error:
            before = b"".join([*pieces, error.object[: error.start]])
            raise undecodable(before.count(b"\n") + 1, encoding) from None
    return b"".join(pieces).removeprefix(codecs.BOM_UTF8)


_PARAGRAPH = "\n\n"
_SPACING = re.compile(r"[ \t\n]{2,}")


def _tidied(pieces: list[str]) -> str:
    """Of the spaces, tabs and line ends that come together, the strongest stays."""

    def strongest(run: re.Match[str]) -> str:
        return "\n" * min(run[0].count("\n"), 2) or ("\t" if "\t" in run[0] else " ")

    return _SPACING.sub(strongest, "".join(pieces)).strip()


_DECLARED_ENCODING = re.compile(
    rb"""<(?:meta\s[^<>]*charset|\?xml\s[^<>]*encoding)\s*=\s*["']?\s*(?!utf-?16)([\w-]+)""", re.I
)
_HTML_BLOCKS = (
    "address article aside blockquote button caption dd details div dl dt fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section "
    "select summary table textarea title ul"
)
_HTML_ENDS = dict.fromkeys(_HTML_BLOCKS.split(), _PARAGRAPH) | {"sup": " "}
_HTML_STARTS = _HTML_ENDS | {"br": "\n", "tr": "\n", "td": "\t", "th": "\t", "img": " "}
_HTML_SPACE = re.compile(r"[ \t\n\r\f]+")


class HtmlReader(DocumentReader):
    @staticmethod
    def extract(data: bytes, encoding: str, declared: str | None = None) -> Values:
        if not (text := visible_text(data, encoding, declared)):
            raise UnreadableError("It has no text. If scripts make the page, print it to PDF.")
        return {"text": text}


def visible_text(html: bytes, encoding: str, declared: str | None) -> str:
    if not declared and (found := _DECLARED_ENCODING.search(html)):
        declared = found[1].decode()
    page = _Page()
    # A last tag brings out the text before it. `close` would take quadratic time on open tags.
    with suppress(AssertionError, ValueError):
        page.feed(decoded_as(html, declared, encoding) + "<p>")
    if page.rawdata:
        raise UnreadableError("Its HTML is broken or cut short. Save it again from a browser.")
    return _tidied(page.pieces)


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._is_code = self._is_preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_code = tag in ("script", "style")
        self._is_preformatted |= tag == "pre"
        self.pieces.append(_HTML_STARTS.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False
        self._is_preformatted &= tag != "pre"
        self.pieces.append(_HTML_ENDS.get(tag, ""))

    def handle_data(self, data: str) -> None:
        if not self._is_code:
            as_shown = (
                data.replace("\r", "") if self._is_preformatted else _HTML_SPACE.sub(" ", data)
            )
            self.pieces.append(as_shown)


_PAGE_BREAK = "\n\f"


class PdfReader(DocumentReader):
    columns = pa.schema(PATH_AND_TEXT | PAGE_COLUMNS)
    library = "pypdfium2"

    @staticmethod
    def extract(data: bytes, encoding: str, declared: str | None = None) -> Values:
        if isinstance(contents := read_pdf(data), str):
            raise UnreadableError(contents)
        pages, attached = contents
        if all(is_scan or not text for text, is_scan in pages):
            raise UnreadableError(f"It has no text. {_OCR_REMEDY}")
        lengths = (len(text) + len(_PAGE_BREAK) for text, _ in pages[:-1])
        scans = [f"page {number}" for number, (_, is_scan) in enumerate(pages, 1) if is_scan]
        return {
            "text": _PAGE_BREAK.join(text for text, _ in pages),
            "page_starts": list(accumulate(lengths, initial=0)),
            "not_read": scans + attached,
        }


_WORD_PARTS = ("document", "footnotes", "endnotes", "comments", "header", "footer")
_WORD_MARKS = {
    "p": _PARAGRAPH,
    "tbl": _PARAGRAPH,
    "tr": "\n",
    "br": "\n",
    "cr": "\n",
    "tc": "\t",
    "tab": "\t",
    "ptab": "\t",
    "noBreakHyphen": "-",
}
# Tab stops, the copy of a text box for old programs, and the place from which text was moved.
_NOT_WORD_TEXT = ("pPr", "Fallback", "moveFrom")
_WORD_OBJECTS = {
    "blip": "picture",
    "imagedata": "picture",
    "chart": "chart",
    "relIds": "diagram",
    "OLEObject": "embedded file",
    "altChunk": "embedded file",
}
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, *READ_ERRORS)
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


class WordReader(DocumentReader):
    columns = pa.schema(PATH_AND_TEXT | _NOT_READ_COLUMN)
    library = "lxml"

    @staticmethod
    def extract(data: bytes, encoding: str, declared: str | None = None) -> Values:
        from lxml import etree

        if data.startswith(_OLE_SIGNATURE):
            raise UnreadableError(
                "It is encrypted, or in the old format. Save it as .docx without a password."
            )
        parts: list[_WordText] = []
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
            for stored in _text_parts(archive):
                parts.append(_WordText())
                parser = etree.XMLParser(target=parts[-1], resolve_entities=False, no_network=True)
                with archive.open(stored) as xml:  # it yields no more than the size it declares
                    etree.parse(xml, parser)
        except (etree.LxmlError, *_ZIP_FAULTS):
            raise UnreadableError("It is broken, or not a Word file. Get a whole copy.") from None
        # Only the body's objects count, since a header's picture is a logo.
        body, text = parts[0], _tidied([piece for part in parts for piece in part.pieces])
        if not text or (body.objects and not _tidied(body.pieces)):
            raise UnreadableError(f"It has no text. {_OCR_REMEDY}")
        return {"text": text, "not_read": [counted(n, kind) for kind, n in body.objects.items()]}


def _text_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    parts = [
        part
        for kind in _WORD_PARTS
        for part in archive.infolist()
        if re.fullmatch(rf"word/{kind}\d*\.xml", part.filename)
    ]
    if not parts:
        raise zipfile.BadZipFile
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise UnreadableError(
            f"Unpacked, it is over the limit of {MAX_UNPACKED_BYTES >> 20} MiB. Split it."
        )
    return parts


class _WordText:
    """Hears of each element from lxml's parser, so that no tree is built."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.objects = Counter[str]()
        self._is_text, self._hidden_depth = False, 0

    def start(self, tag: str, attributes: object) -> None:
        name = tag.rpartition("}")[2]
        self._hidden_depth += bool(self._hidden_depth) or name in _NOT_WORD_TEXT
        self._is_text = name == "t" and not self._hidden_depth
        if name in _WORD_OBJECTS and not self._hidden_depth:
            self.objects[_WORD_OBJECTS[name]] += 1
        if name == "txbxContent":  # a text box stands within a paragraph
            self.pieces.append(_PARAGRAPH)

    def end(self, tag: str) -> None:
        name, self._is_text = tag.rpartition("}")[2], False
        if self._hidden_depth:
            self._hidden_depth -= 1
        elif mark := _WORD_MARKS.get(name):
            if name == "tc" and self.pieces[-1:] == [_PARAGRAPH]:  # a row stays on one line
                self.pieces.pop()
            self.pieces.append(mark)

    def data(self, text: str) -> None:
        if self._is_text:
            self.pieces.append(text)

    def doctype(self, *declaration: object) -> None:
        """Word writes none, and only there could an entity be declared."""
        raise ValueError

    def close(self) -> None:
        pass
