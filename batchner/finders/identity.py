"""What a job records of its term lists and patterns: a digest of their content."""

import hashlib
from collections.abc import Sequence

from batchner.corpus.read import errors_naming
from batchner.finders.terms.term_list import term_file


def terms_digest(paths: Sequence[str]) -> str | None:
    contents = []
    for file in map(term_file, paths):
        with errors_naming(file), file.open() as stream:
            contents.append(stream.read())
    return _digest(contents)


def pattern_digest(patterns: Sequence[str]) -> str | None:
    return _digest([pattern.encode(errors="surrogateescape") for pattern in patterns])


def _digest(contents: Sequence[bytes]) -> str | None:
    digests = b"".join(hashlib.sha256(content).digest() for content in contents)
    return hashlib.sha256(digests).hexdigest()[:16] if contents else None
