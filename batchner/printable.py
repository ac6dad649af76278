"""Text for people. That from users' files must not act on a terminal or reorder a page."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """As in "1 document" and "1,200 documents"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
