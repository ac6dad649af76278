"""A bar on a terminal, and a plain line now and then in a log."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from tqdm import tqdm

from batchner.printable import counted

log = logging.getLogger(__name__)

#: Told of the tokens in each batch, and of the share of the work that it was. It may raise.
OnBatch = Callable[[int, float], None]

_FIRST_LINE_SECONDS = 5
LINE_SECONDS = 30


def terminal_bar(total: float, **style: Any) -> "tqdm[NoReturn]":
    """Disabled in a log, where its owner writes a line every `LINE_SECONDS` instead."""
    is_shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    return tqdm(total=total, leave=False, disable=not is_shown, **style)


class Progress:
    """Time left follows bytes, since documents differ in length."""

    def __init__(self, total_bytes: float, total_documents: int) -> None:
        self._total_bytes, self._total_documents = max(total_bytes, 1), total_documents
        self._bytes, self._documents, self._tokens = 0.0, 0.0, 0
        self._started = time.monotonic()
        self._next_line = _FIRST_LINE_SECONDS
        self._lock = threading.Lock()
        self._bar = terminal_bar(
            self._total_bytes,
            bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]",
            smoothing=0,
            dynamic_ncols=True,
        )

    def advance(self, size: float, documents: float, tokens: int) -> None:
        with self._lock:
            self._bytes = min(self._bytes + size, self._total_bytes)
            self._documents += documents
            self._tokens += tokens
            elapsed = max(time.monotonic() - self._started, 1e-6)
            state = f"{self._documents:,.0f} of {counted(self._total_documents, 'document')}"
            if self._tokens:
                state += f", {self._tokens / elapsed:,.0f} tokens/s"
            if not self._bar.disable:
                self._bar.set_description_str(state, refresh=False)
                self._bar.update(self._bytes - self._bar.n)
            elif elapsed >= self._next_line and self._bytes:
                self._next_line = int(elapsed) + LINE_SECONDS
                done = self._bytes / self._total_bytes
                left = tqdm.format_interval(elapsed / done - elapsed)
                log.info("%d%%: %s, %s left", 100 * done, state, left)

    def close(self) -> None:
        self._bar.close()
