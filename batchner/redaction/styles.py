"""What is written in place of a hidden stretch."""

import hashlib
import hmac
import os
import re
import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.errors import UsageError
from batchner.options import KEY_VARIABLE
from batchner.redaction.escapes import without_escapes
from batchner.text.characters import Characters
from batchner.text.spans import Spans
from batchner.text.view import without_markup

#: For these, spaces and punctuation are only layout.
_NUMBERS = frozenset({"CARD", "IBAN", "PHONE", "SSN", "ACCOUNT"})
#: +44 (0)20 and 0044 20 are +44 20.
_DIALLING_PREFIXES = re.compile(r"^00|\(0\)")
_TOKEN_DIGITS = 16


def key_from_environment() -> bytes:
    if not (secret := os.environ.get(KEY_VARIABLE, "").strip()):
        raise UsageError(
            f"--style pseudonym needs a secret key in the environment variable {KEY_VARIABLE}. "
            "Make one with `openssl rand -hex 32`, and keep it for later runs."
        )
    return _stretched(os.fsencode(secret))


@cache
def _stretched(secret: bytes) -> bytes:
    """Slow on purpose: whoever knows one name and its token can try out keys."""
    return hashlib.scrypt(secret, salt=b"batchner pseudonym", n=1 << 14, r=8, p=1, dklen=32)


def check_value(key: bytes) -> str:
    """Tells one key from another, and gives neither away."""
    return _token(key, "")[:8]


def replacements(hidden: Spans, characters: Characters, style: str, key: bytes) -> pa.Array:
    if style == "mask":
        return pc.binary_repeat("*", hidden.ends - hidden.starts)
    if style == "tag":
        return pa.array([f"[{name}]" for name in hidden.label_names], pa.string()).take(
            hidden.labels
        )
    labels = (hidden.label_names[label] for label in hidden.labels.tolist())
    stored = Characters.of(characters.slices(hidden.starts, hidden.ends))
    # What looks like a tag at a value's very start is the value, such as <ada> in a chat.
    visible = without_markup(stored, sparing=stored.text_offsets + 1).characters
    values = without_escapes(visible).characters.texts().to_pylist()
    tokens = [
        f"[{label}_{_token(key, _plain(value, label))}]"
        for label, value in zip(labels, values, strict=True)
    ]
    return pa.array(tokens, pa.string())


def _plain(value: str, label: str) -> str:
    words = unicodedata.normalize("NFKC", value).casefold().replace("’", "'").split()
    if label == "PHONE":
        words = [_DIALLING_PREFIXES.sub("", "".join(words))]
    return re.sub(r"\W", "", "".join(words)) if label in _NUMBERS else " ".join(words)


def _token(key: bytes, value: str) -> str:
    return hmac.digest(key, value.encode(), "sha256").hex()[:_TOKEN_DIGITS]


def replaced(characters: Characters, hidden: Spans, new: pa.Array, is_null: pa.Array) -> pa.Array:
    """The texts, with `new` for the hidden spans. None of the old bytes stay in its buffers."""
    offsets = characters.text_offsets
    starts = np.sort(np.append(offsets[:-1], hidden.ends))
    kept = characters.slices(starts, np.sort(np.append(hidden.starts, offsets[1:] - 1)))
    # A text with n spans is n + 1 kept stretches, each but the last followed by a replacement.
    firsts = np.searchsorted(hidden.starts, offsets) + np.arange(len(offsets))
    following = np.full(len(kept), len(new))
    following[np.arange(len(new)) + hidden.texts_in(characters)] = np.arange(len(new))
    nothing = pa.scalar("", pa.large_string())
    new = pa.concat_arrays([new.cast(nothing.type), pa.repeat(nothing, 1)])
    stretches = pc.binary_join_element_wise(kept, new.take(following), nothing)
    return pc.binary_join(pa.LargeListArray.from_arrays(firsts, stretches, mask=is_null), nothing)
