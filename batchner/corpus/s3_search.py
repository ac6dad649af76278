"""Finding the objects that an s3:// URL means: one object, a prefix or a glob."""

import re
from fnmatch import fnmatchcase

from pyarrow.fs import FileInfo, FileType

from batchner.corpus import s3
from batchner.errors import BatchnerError

_BEFORE_WILDCARDS = re.compile(r"([^*?\[]*)/(.*)")


def find_objects(url: str) -> list[tuple[FileInfo, str, bool]]:
    """Each object in the order of a walk, with its name, and whether the user spelled it out."""
    url = url.rstrip("/")
    try:
        if (found := s3.info(url)).is_file:
            return [(found, found.base_name, True)]
        root, wildcards = url, "**"
        if re.search(r"[*?\[]", url) and found.type == FileType.NotFound:
            root, wildcards = _BEFORE_WILDCARDS.findall(url)[0]
        listed = s3.objects(root, recursive=True)
    except OSError as error:
        raise BatchnerError(
            f"Cannot list {url}: {error}. Check the credentials, AWS_REGION and AWS_ENDPOINT_URL."
        ) from error
    named = [(each, (s3.SCHEME + each.path)[len(root) + 1 :]) for each in listed if each.is_file]
    return [
        (each, name, False)
        for each, name in sorted(named, key=lambda pair: pair[1].split("/"))
        if _matches(name.split("/"), wildcards.split("/"))
    ]


def _matches(steps: list[str], wildcards: list[str]) -> bool:
    """As in a shell, where a match that is a folder brings all its files."""
    if not wildcards or not steps:
        return not wildcards
    if wildcards[0] == "**":
        return _matches(steps, wildcards[1:]) or _matches(steps[1:], wildcards)
    return fnmatchcase(steps[0], wildcards[0]) and _matches(steps[1:], wildcards[1:])
