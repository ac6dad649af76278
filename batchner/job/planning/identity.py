"""Giving each input file its identity in the output: a known source, a new one, or a copy."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from batchner.corpus.input_file import InputFile
from batchner.errors import BatchnerError
from batchner.job.planning.fingerprints import Fingerprints, digest_of
from batchner.job.planning.matching import Matcher, partition_of
from batchner.output.footer import Source

_UNCOUNTED = -1


@dataclass(frozen=True)
class Input:
    file: InputFile
    #: How the file is recorded from now on.
    source: Source
    #: The latest recorded version of it, if there is one.
    earlier: Source | None

    @property
    def has_grown(self) -> bool:
        old, new = self.earlier, self.source
        return old is not None and old.lineage == new.lineage and old.size < new.size


@dataclass
class Identities:
    inputs: list[Input] = field(default_factory=list)
    #: The names of files that repeat an annotated one, and of that one.
    copies: dict[str, str] = field(default_factory=dict)
    failures: dict[str, BatchnerError] = field(default_factory=dict)


def identify(
    files: Sequence[InputFile],
    recorded: Iterable[Source],
    last_seen: Mapping[str, str],
    prints: Fingerprints,
) -> Identities:
    """`last_seen` gives, by source id, the path at which an earlier run found a moved file."""
    versions = list(dict.fromkeys(recorded))
    prints.trust(versions)
    prints.digest_ahead(files)
    found, readable = Identities(), []
    for file in files:
        try:
            prints.digest(file)
            readable.append(file)
        except BatchnerError as error:
            found.failures[file.path] = error
    matches = Matcher(versions, last_seen, prints).match(readable)

    def content(file: InputFile) -> tuple[str, str]:
        return prints.digest(file), partition_of(file)

    originals: dict[tuple[str, str], dict[str, Source]] = defaultdict(dict)
    for source in versions:
        originals[source.digest, source.partition][source.id] = source
    arrivals = Counter(content(file) for file in readable if file.path not in matches)
    # Twins that arrived together are all input, also when a crash came between them.
    vacancies = {
        key: max(s.twins for s in ids.values()) - len(ids) for key, ids in originals.items()
    }
    lineages = defaultdict(set)
    for source in versions:
        lineages[source.id].add(source.lineage)
    ids = set(lineages)
    taken = {source.number for source in versions}
    free_numbers = (number for number in count() if number not in taken)

    for file in files:
        if file.path in found.failures:
            next(free_numbers)
            continue
        earlier, continues = matches.get(file.path, (None, False))
        digest, _ = key = content(file)
        twin = next(iter(originals.get(key, {}).values()), None)
        # A text file's path is part of its row, so its copy is a row of its own.
        if earlier is None and twin and vacancies[key] <= 0 and file.format != "text":
            found.copies[file.name] = twin.name
            continue
        if earlier is None and twin:
            vacancies[key] -= 1
        source = Source(
            id=earlier.id if earlier else _new_id(file.name + digest, ids),
            number=earlier.number if earlier else next(free_numbers),
            name=file.name,
            path=file.path,
            partition=partition_of(file),
            size=file.size,
            mtime_ns=file.mtime_ns,
            digest=digest,
            head=prints.head(file),
            lineage=earlier.lineage
            if earlier and continues
            else _new_id(digest, lineages[earlier.id] if earlier else set()),
            rows=earlier.rows if earlier and continues and earlier.digest == digest else _UNCOUNTED,
            twins=twin.twins if twin else max(arrivals[key], 1),
        )
        found.inputs.append(Input(file, source, earlier))
    found.inputs.sort(key=lambda each: each.source.number)
    return found


def _new_id(seed: str, taken: set[str]) -> str:
    """Content can come back under an old name, and must not inherit the rows it had then."""
    while (seed := digest_of(seed.encode())[:12]) in taken:
        pass
    return seed
