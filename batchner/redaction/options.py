"""What a caller may choose about redacting, and the secret. Importing this is cheap."""

import hashlib
import hmac
import os
from dataclasses import dataclass
from functools import cache

from batchner.errors import UsageError
from batchner.options import DEFAULT_MODEL

DEFAULT_MODELS = ("openai/privacy-filter", DEFAULT_MODEL)
STYLES = ("tag", "mask", "numbered", "pseudonym", "surrogate")
DEFAULT_CAUTION, MOST_CAUTION = 4, 12
KEY_VARIABLE = "BATCHNER_KEY"

_SHORTEST_SECRET, _FEWEST_DIFFERENT_CHARACTERS = 16, 8
#: An earlier manual printed this one.
_PUBLISHED_SECRET = "replace-this-with-a-long-random-secret"
_TOKEN_DIGITS = 16


@dataclass(frozen=True)
class RedactionOptions:
    """Those that `Redactor` has beyond `Options`."""

    style: str = STYLES[0]
    caution: float = DEFAULT_CAUTION
    #: The name and content of each of the user's tables, so that a worker needs no file.
    cues: tuple[tuple[str, bytes], ...] = ()
    #: None for all that are personal.
    types: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise UsageError(f"--style is {self.style!r}. Use one of {', '.join(STYLES)}.")
        if not (isinstance(self.caution, int | float) and 0 <= self.caution <= MOST_CAUTION):
            raise UsageError(
                f"--caution is {self.caution!r}. Give a number from 0 to {MOST_CAUTION}."
            )

    def key(self) -> bytes | None:
        """From the environment, if the style has a use for one."""
        secret = os.environ.get(KEY_VARIABLE, "").strip()
        if self.style == "pseudonym" and not secret:
            raise UsageError(
                f"--style pseudonym needs a secret key in the environment variable {KEY_VARIABLE}. "
                "Make one with `openssl rand -hex 32`, and keep it for later runs."
            )
        if self.style not in ("pseudonym", "surrogate") or not secret:
            return None
        is_short = len(secret) < _SHORTEST_SECRET or len(set(secret)) < _FEWEST_DIFFERENT_CHARACTERS
        if is_short or secret == _PUBLISHED_SECRET:
            raise UsageError(
                f"The secret in {KEY_VARIABLE} is easy to guess, and with it the hidden names. It "
                f"needs {_SHORTEST_SECRET} random characters or more: make one with `openssl rand "
                "-hex 32`. If an output was begun with the weak one, add --overwrite as well."
            )
        return _stretched(os.fsencode(secret))


@cache
def _stretched(secret: bytes) -> bytes:
    """Slow on purpose: whoever knows one name and its token can try out keys."""
    return hashlib.scrypt(secret, salt=b"batchner pseudonym", n=1 << 14, r=8, p=1, dklen=32)


def token_of(value: str, key: bytes) -> str:
    return hmac.digest(key, value.encode(), "sha256").hex()[:_TOKEN_DIGITS]
