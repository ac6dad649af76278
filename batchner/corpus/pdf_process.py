"""PDFium, in a process of its own, so that a PDF which exhausts or crashes it is only a reject.

PDFium has no limit on what a page unpacks to, and cannot be interrupted. The child runs this file
as a script, and starts quickly because it imports nothing else of batchner.
"""

import atexit
import ctypes
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from typing import Any

MAX_PAGES = 10_000
MAX_MEMORY_BYTES = 1 << 30
MAX_CPU_SECONDS = 120

#: Each page's text and whether it is a scan, and the names of the attached files.
Contents = tuple[list[tuple[str, bool]], list[str]]

# A scan may bear stamps: long ones in its margins, as in a lawsuit, and a short one across it.
_MARGIN = 0.1
_MOST_CHARACTERS_ON_A_SCAN = 100
_ATTACHED_NUMBER = re.compile(r"(?<=[^\W\d])(?=\d)")
# Any other end, such as being killed, is not the file's fault.
_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
_ONE_AT_A_TIME = threading.Lock()


def read_pdf(data: bytes) -> Contents | str:
    """Its contents, or the reason for a reject."""
    with _ONE_AT_A_TIME:
        child = _child()
        try:
            pickle.dump((data, MAX_PAGES, MAX_CPU_SECONDS), child.stdin)
            child.stdin.flush()
            return pickle.load(child.stdout)
        except BaseException as error:
            _child.cache_clear()  # or the next file could get this one's answer
            if not isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise
            child.communicate()
    if -child.returncode == signal.SIGPROF:
        return f"Reading it takes over the limit of {MAX_CPU_SECONDS} s. Split it."
    if -child.returncode in _CRASHES:
        return f"It is broken, or takes over the limit of {MAX_MEMORY_BYTES >> 20} MiB to unpack."
    raise ChildProcessError(f"the process that reads PDF ended with status {child.returncode}")


@cache
def _child() -> Any:
    """It ends when its input does, however the parent ends."""
    child = subprocess.Popen(
        [sys.executable, "-P", __file__, str(MAX_MEMORY_BYTES)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the parent to handle
    )
    atexit.register(child.kill)
    return child


def _serve(memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold the document
    with suppress(ValueError):  # the system has a lower limit, or takes none
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        data, most_pages, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            pickle.dump(_contents(data, most_pages), sys.stdout.buffer)
        except MemoryError:
            os.abort()  # as PDFium does
        sys.stdout.buffer.flush()


def _contents(data: bytes, most_pages: int) -> Contents | str:
    import pypdfium2

    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            if len(pdf) > most_pages:
                return f"It is over the limit of {most_pages:,} pages. Split it."
            attached = map(pdf.get_attachment, range(pdf.count_attachments()))
            names = [attachment.get_name() for attachment in attached]
            return [_read_page(pdf, index) for index in range(len(pdf))], names
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        locks = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        if getattr(error, "err_code", None) in locks:
            return "It is encrypted. Save a copy without a password."
        return "It is broken, or not a PDF. Get a whole copy."


def _read_page(pdf: Any, index: int) -> tuple[str, bool]:
    from pypdfium2 import raw

    with closing(pdf[index]) as page:
        comments = dict.fromkeys(_comments(page))
        # What was typed into a form, or onto the page, becomes part of it when it is next loaded.
        if raw.FPDFPage_GetAnnotCount(page):
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(pdf[index]) as page:
        characters = page.get_textpage()
        shown, is_scan = _shown_text(characters), _is_scan(page, characters)
    text = "\n\n".join([shown, *(comment for comment in comments if comment not in shown)])
    # PDFium joins lines at a hyphen, and leaves this mark for it.
    text = text.replace("\ufffe", "-\n")
    return "\n".join(text.splitlines()).strip(), is_scan


def _shown_text(characters: Any) -> str:
    """With a space before a number in smaller type, such as a footnote's after a name."""
    from pypdfium2 import raw

    def gap(number: re.Match[str]) -> str:
        units = len(number.string[: number.start()].encode("utf-16-le")) // 2
        index = raw.FPDFText_GetCharIndexFromTextIndex(characters, units)
        before, size = (raw.FPDFText_GetFontSize(characters, at) for at in (index - 1, index))
        return " " if size < before else ""

    return _ATTACHED_NUMBER.sub(gap, characters.get_text_range())


def _comments(page: Any) -> Iterator[str]:
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        size = raw.FPDFAnnot_GetStringValue(annotation, b"Contents", None, 0)
        comment = (ctypes.c_ushort * (size // 2))()
        raw.FPDFAnnot_GetStringValue(annotation, b"Contents", comment, size)
        raw.FPDFPage_CloseAnnot(annotation)
        yield bytes(comment).decode("utf-16-le", "replace").rstrip("\0")


def _is_scan(page: Any, characters: Any) -> bool:
    """Whether it has drawings and no text, or is mostly picture and has hardly any."""
    from pypdfium2 import raw

    if not characters.count_chars():
        return bool(raw.FPDFPage_CountObjects(page))
    left, bottom, right, top = page.get_bbox()
    width, height = right - left, top - bottom
    across, down = _MARGIN * width, _MARGIN * height
    inner = characters.get_text_bounded(left + across, bottom + down, right - across, top - down)
    if len(inner) > _MOST_CHARACTERS_ON_A_SCAN:
        return False
    boxes = (each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return 2 * sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) > width * height


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
