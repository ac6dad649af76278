"""The one policy for what a job may store or log of its inputs, apart from the rows that it makes.

Every decision about files and rows is made on what these methods return, and so is the same for
`annotate` and `redact`.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from batchner.corpus.discover import Listing
from batchner.corpus.input_file import InputFile
from batchner.corpus.storage import SCHEME, storage_of
from batchner.errors import BatchnerError, UsageError
from batchner.output.footer import Settings, digest_of
from batchner.output.state import SALT, State


class Privacy:
    """That of `annotate`, which stores and logs everything as it is."""

    #: What every digest begins with.
    salt = ""
    #: These two are recorded with the settings. The second tells one salt from another.
    is_private, salt_check = False, ""
    keeps_rejected_bytes = True
    #: Whether rows may stay that were made with other settings, once their input is gone.
    keeps_outdated_rows = True

    def check_records(self, recorded: Sequence[Settings], output: str, state: State) -> None:
        """Refuse an output whose records were not made under this very policy."""
        if any(each.is_private != self.is_private for each in recorded):
            raise UsageError(
                f"The output {output} was made by another command, and annotated and redacted "
                "rows never share one. (plan counts as annotate.) Choose another output."
            )
        if any(each.salt_check != self.salt_check for each in recorded):
            raise UsageError(
                f"The output {output} knows its inputs by a secret, the file {SALT!r} of its state "
                f"folder, and {state.path} {'has another' if self.salt else 'lacks it'}. Copy that "
                "file there from the state folder that the output was made with, or choose another "
                "output."
            )

    def digest(self, text: str) -> str:
        return digest_of(self.salt + text)

    def path(self, path: str) -> str:
        """A path or a file's name, as it is stored. Its steps stay apart."""
        return path

    def real_path(self, stored: str) -> str:
        """Raises FileNotFoundError if nothing is there, or another OSError if it cannot be told."""
        return stored

    def file(self, file: InputFile) -> InputFile:
        """As shards hand it to each other."""
        return file

    def listing(self, listing: Listing) -> Listing:
        return listing

    def setting(self, value: Any) -> Any:
        """The stored form of a setting that may spell out what is to be hidden."""
        return value

    def shown(self, error: BatchnerError) -> str:
        """For the log, where a file must be named so that it can be mended."""
        return str(error)

    def stored(self, error: BatchnerError) -> BatchnerError:
        return error

    def listed(self, entries: list[str], counts: list[str]) -> list[str]:
        """For the log: entries that name files, or else counts of them."""
        return entries

    def by_file(self, notes: Mapping[str, str], with_notes: bool = False) -> dict[str, str]:
        """Notes by the names of files, to store or for `--json`, which often ends up in a
        scheduler's records. `with_notes` says that they name no file themselves."""
        return dict(notes)


class Sealed(Privacy):
    """That of `redact`, which stores only digests. A file's name may be a person's.

    Without the salt, a short input could be found from its digest by trying every name or number
    in the places that were redacted.
    """

    is_private = True
    keeps_rejected_bytes = keeps_outdated_rows = False

    def __init__(self, salt: str) -> None:
        self.salt = salt
        self.salt_check = self.digest("")
        #: By their digests, the steps of all the paths met so far.
        self._steps: dict[str, str] = {}
        self.path(SCHEME)

    def path(self, path: str) -> str:
        steps = [(self.digest(step)[:12], step) for step in path.split("/")]
        self._steps.update(steps)
        return "/".join(sealed for sealed, _ in steps)

    def real_path(self, stored: str) -> str:
        """A step that has not been met is looked for among the names in its folder."""
        steps: list[str] = []
        for sealed in stored.split("/"):
            if sealed not in self._steps:
                folder = "/".join(steps)
                if f"{folder}/" == SCHEME:
                    raise PermissionError("Buckets are not listed.")
                self.path("/".join(storage_of(folder).names(folder)))
            if sealed not in self._steps:
                raise FileNotFoundError(stored)
            steps.append(self._steps[sealed])
        return "/".join(steps)

    def file(self, file: InputFile) -> InputFile:
        return InputFile(self.path(file.path), "", file.size, file.mtime_ns, file.format)

    def listing(self, listing: Listing) -> Listing:
        return Listing(list(map(self.file, listing.files)))

    def setting(self, value: Any) -> Any:
        return value and self.digest(ascii(value))[:16]

    def shown(self, error: BatchnerError) -> str:
        return error.sealed

    def stored(self, error: BatchnerError) -> BatchnerError:
        return type(error)(
            "An input failed. The log of the run that scanned it says which, and why."
        )

    def listed(self, entries: list[str], counts: list[str]) -> list[str]:
        return entries and counts

    def by_file(self, notes: Mapping[str, str], with_notes: bool = False) -> dict[str, str]:
        said = notes.values() if with_notes else ["See the log."] * len(notes)
        return {f"file {number}": note for number, note in enumerate(said, 1)}


@lru_cache(maxsize=1)
def privacy_for(is_private: bool, salt: str) -> Privacy:
    """One object for a job, which remembers the paths that it has sealed."""
    return Sealed(salt) if is_private else Privacy()
