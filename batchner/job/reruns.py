"""The manual's rules for reruns, as one function that reads and writes nothing: `apply_rules`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from msgspec import structs

from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Sources
from batchner.job.scan import Input, Scan
from batchner.output.footer import Source, digest_of

_REWRITTEN = (
    "It was rewritten after it was annotated. Add --overwrite to replace its earlier rows, or "
    "--append to keep them and add the new ones."
)
_DELTA_TABLE_CHANGED = (
    "A delete, update or compaction has rewritten files of this table that were annotated. "
    "Add --overwrite to replace their rows with the table's current ones."
)


@dataclass(frozen=True)
class Verdict:
    #: Those that the output has rows of from now on, the new ones among them.
    sources: Sources
    #: Those whose rows go.
    dropped: list[Source]
    #: By key, the inputs that begin with that content, and all the paths where it is known to be.
    holders: dict[str, list[Input]]
    places: dict[str, list[str]]
    #: By path, what cannot be annotated, with the files that need the user's word among them.
    failures: dict[str, BatchnerError]

    def is_held(self, source: Source) -> bool:
        return source.content.key in self.holders

    def is_orphan(self, source: Source) -> bool:
        """Whether its rows stay, though no input holds them."""
        return source.id in self.sources.by_id and not self.is_held(source)


@dataclass(frozen=True)
class _Rewrite:
    """A file or a table that now has other content in the place of some sources."""

    path: str
    old: list[Source]
    #: The inputs that may hold the old rows again, and so must wait for the user's word.
    new: list[Input]
    question: UsageError
    may_append: bool = True


def apply_rules(history: History, scan: Scan, overwrite: bool, append: bool) -> Verdict:
    """What becomes of each source, and which sources are new."""
    # Rule 1: a file is known by its content, not by its name. It holds each source that it begins
    # with. A source that was only planned is forgotten with its file.
    held = scan.holders(history.sources)
    known = history.sources.with_bases(
        s for s in history.sources if s.content.key in held or s.id not in history.pending
    )
    unheld = [source for source in known.leaves() if source.content.key not in held]

    # Rule 2: rows are deleted only if the user asks, and only those of what was rewritten.
    failures = dict(scan.failures)
    successors: dict[str, str] = {}
    rewrites = [
        *_rewritten_files(unheld, held, history, scan),
        *_rewritten_tables(unheld, history, scan),
    ]
    for rewrite in rewrites:
        paths = [rewrite.path, *(each.path for each in rewrite.new)]
        if overwrite:
            # Old rows go only where new ones can take their place.
            if scan.failures.keys().isdisjoint(paths):
                successors |= {source.id: rewrite.path for source in rewrite.old}
        elif not (append and rewrite.may_append):
            failures |= {path: rewrite.question for path in paths if path not in failures}
    staying = [source for source in unheld if source.id not in successors]
    kept = known.with_bases([*staying, *(s for s in known if s.content.key in held)])
    dropped = [source for source in known if source.id not in kept.by_id]

    # Rule 3: a run takes the input as the scan found it. What no source covers of that is new.
    numbers = {successors[s.id]: s.number for s in dropped if s.id in successors}
    new = _NewSources(kept, set(known.by_id), scan, failures)
    sources = Sources([*kept, *new.of_new_files(numbers), *new.of_grown_files()])
    holders = scan.holders(sources)
    return Verdict(
        sources, dropped, holders, _places(sources, holders, history, scan, failures), failures
    )


def _rewritten_files(
    unheld: list[Source], held: Mapping[str, list[Input]], history: History, scan: Scan
) -> Iterator[_Rewrite]:
    """The inputs at whose path a source was last seen that no input holds now."""
    inputs = {each.path: each for each in scan.inputs}
    rotated_onto = _rotated_onto(inputs, held, history)
    ids = {source.id for source in unheld}
    for key in dict.fromkeys(source.content.key for source in unheld):
        paths = history.places(key)
        twins = history.sources.by_key[key]
        originals = _originals(twins, paths)
        for path in paths:
            source = originals.get(path, twins[0])
            if source.id in ids and path in inputs and path not in rotated_onto:
                question = UsageError(f"{inputs[path].file.path}: {_REWRITTEN}")
                yield _Rewrite(path, [source], [], question)


def _rotated_onto(
    inputs: Mapping[str, Input], held: Mapping[str, list[Input]], history: History
) -> set[str]:
    """The paths onto which a log was rotated. What lay there has fallen off: it is not rewritten.

    A move is a rotation if its target is named like an older log, or a new file is at its origin.
    """
    # A quiet day leaves an empty log, which is rotated like any other.
    empty = (each for each in inputs.values() if not each.content.length)
    found = {each.path for each in empty if each.file.is_rotated}
    for key, holders in held.items():
        before, now = set(history.places(key)), {each.path for each in holders}
        is_refilled = any(origin in inputs for origin in before - now)
        found |= {path for path in now - before if is_refilled or inputs[path].file.is_rotated}
    return found


def _rewritten_tables(unheld: list[Source], history: History, scan: Scan) -> Iterator[_Rewrite]:
    """The tables whose current version lacks a file that was annotated."""
    for table in scan.tables:
        inside = f"{table.path}/"
        given = {path.removeprefix(inside) for path in scan.paths if path.startswith(inside)}
        partitions = {path.rpartition("/")[0] for path in given}
        is_all_given = given >= table.files
        left = []
        for source in unheld:
            places = history.places(source.content.key)
            lay_inside = any(path.startswith(inside) for path in [source.path, *places])
            # A copy of a table has its id too, so the table has moved only if nothing is left.
            has_moved = table.id and source.table == table.id and scan.gone.issuperset(places)
            if (lay_inside or has_moved) and table.files.isdisjoint(_endings(source.path)):
                # A run that is given only some partitions cannot replace the rows of the others.
                folders = ["", *_endings(source.path.rpartition("/")[0])]
                if is_all_given or not partitions.isdisjoint(folders):
                    left.append(source)
        if left:
            members = (each for each in scan.inputs if each.path.startswith(inside))
            new = [each for each in members if not history.sources.held_by(each.keys)]
            # Unlike a Delta table, a dataset that is saved anew may well have only new rows.
            question = UsageError(
                f"{table.root}: {_DELTA_TABLE_CHANGED if table.id else _REWRITTEN}"
            )
            yield _Rewrite(table.path, left, new, question, may_append=not table.id)


def _endings(path: str) -> Iterator[str]:
    """The path from each of the folders above it, one of which was the root of its table."""
    steps = path.split("/")
    return ("/".join(steps[first:]) for first in range(len(steps)))


def _originals(twins: Sequence[Source], paths: Iterable[str]) -> dict[str, Source]:
    """By path, which of some identical sources each file is. The files left over are copies."""
    paths = dict.fromkeys(paths)
    in_place = {source.path: source for source in twins if source.path in paths}
    return in_place or dict(zip(paths, twins, strict=False))


class _NewSources:
    def __init__(
        self, kept: Sources, ids: set[str], scan: Scan, failures: Mapping[str, BatchnerError]
    ) -> None:
        self._kept, self._ids, self._scan = kept, ids, scan
        #: By path, the inputs that have records and can be annotated.
        self._usable = {
            each.path: each for each in scan.inputs if each.rows and each.path not in failures
        }

    def of_new_files(self, numbers: Mapping[str, int]) -> Iterator[Source]:
        """By path, `numbers` has the place in the order of what a file replaces."""
        taken = {source.number for source in self._kept}
        numbers = {path: number for path, number in numbers.items() if number not in taken}
        taken.update(numbers.values())
        free = (number for number in count() if number not in taken)
        known = {each.path for each in self._scan.inputs if self._kept.held_by(each.keys)}
        for path in self._scan.paths:
            if path not in known:
                # A file that fails keeps its place for the run that gets it right.
                number = numbers[path] if path in numbers else next(free)
                if path in self._usable:
                    yield self._source(self._usable[path], number)

    def of_grown_files(self) -> Iterator[Source]:
        """Identical sources each go on by themselves. A copy goes on with the one most like it."""
        by_base = defaultdict(list)
        for each in self._scan.inputs:
            if key := next(filter(self._kept.by_key.__contains__, each.keys), None):
                by_base[key].append(each)
        for key, files in by_base.items():
            originals = _originals(self._kept.by_key[key], (each.path for each in files))
            rivals = [each for each in files if each.path in originals]
            chains = {path: [source] for path, source in originals.items()}
            grown = [
                each for each in files if each.content.key != key and each.path in self._usable
            ]
            for each in sorted(grown, key=lambda e: (e.content.length, e.path not in originals)):
                original = each if each.path in originals else max(rivals, key=each.shared_length)
                if source := self._continued(chains[original.path], each):
                    chains[original.path].append(source)
                    yield source

    def _continued(self, chain: list[Source], each: Input) -> Source | None:
        """For the records that a file has beyond the longest source that it begins with."""
        base = next(source for source in reversed(chain) if source.content.key in each.keys)
        if base.content.key == each.content.key:
            return None
        # A last record that was half written is read again.
        stop = self._kept.stop(base) if base is chain[0] else base.rows
        first_row = min(stop, each.rows_within[base.content.key])
        if first_row >= each.rows:
            return None
        return structs.replace(self._source(each, base.number), base=base.id, first_row=first_row)

    def _source(self, each: Input, number: int) -> Source:
        assert each.survey is not None
        id = digest_of(each.name + each.content.key)[:12]
        while id in self._ids:
            id = digest_of(id)[:12]
        self._ids.add(id)
        return Source(
            id,
            number,
            each.name,
            each.path,
            each.file.stamp,
            each.content,
            each.rows,
            dialect=each.survey.dialect,
            table=self._scan.listing.tables[each.file.table].id if each.file.table else "",
        )


def _places(
    sources: Sources,
    holders: Mapping[str, list[Input]],
    history: History,
    scan: Scan,
    failures: Mapping[str, BatchnerError],
) -> dict[str, list[str]]:
    """By key, where a content is now, and where it was if this run has not settled that path."""
    settled = scan.gone | {each.path for each in scan.inputs if each.path not in failures}
    # Until --overwrite, a vacuumed file must stay known as one of its table's.
    stopped = tuple(f"{table.path}/" for table in scan.tables if table.path in failures)
    places = {}
    for key in sources.by_key:
        unsettled = (p for p in history.places(key) if p not in settled or p.startswith(stopped))
        now = (each.path for each in holders.get(key, ()))
        places[key] = list(dict.fromkeys([*now, *unsettled]))
    return places
