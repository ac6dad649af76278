"""The rule for reruns: what becomes of each source, and which sources are new.

Content says what is done: a file skips the records of every source that it holds. Only the user's
word deletes: a source goes only under `--overwrite`, if no input holds it and other content has
been written in its place.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from msgspec import structs

from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Input, Sources
from batchner.job.request import Job
from batchner.job.scan import Scan
from batchner.output.footer import Segment, Source, digest_of


@dataclass(frozen=True)
class Tracing:
    #: Those that the output has rows of from now on, the new ones among them.
    sources: Sources
    #: Those whose rows go, and by path how many rows that is.
    dropped: list[Source]
    dropped_rows: dict[str, int]
    #: By key, the inputs that begin with that content, and all the paths where it is known to be.
    holders: dict[str, list[Input]]
    places: dict[str, list[str]]
    #: The ids for `Notes.departed`.
    departed: tuple[str, ...]
    #: By path, what cannot be annotated, with the files that need the user's word among them.
    failures: dict[str, BatchnerError]

    def is_held(self, source: Source) -> bool:
        return source.content.key in self.holders

    def is_orphan(self, source: Source) -> bool:
        """Whether its rows stay, though no input holds them."""
        return source.id in self.sources.by_id and not self.is_held(source)


def trace(job: Job, scan: Scan, history: History, failures: Mapping[str, BatchnerError]) -> Tracing:
    held = history.sources.holders(scan.inputs)
    # A source that was only planned is forgotten with its file.
    known = history.sources.with_bases(
        s for s in history.sources if s.content.key in held or s.id not in history.pending
    )
    unheld = [source for source in known.leaves() if source.content.key not in held]

    failures = dict(failures)
    replaced: dict[str, str] = {}
    inputs = {each.path: each for each in scan.inputs}
    for path, displaced in _displaced(unheld, inputs, history, held).items():
        if job.overwrite and path not in failures:
            replaced |= {source.id: path for source in displaced}
        elif not job.append:
            failures.setdefault(path, _rewritten(inputs[path].file.path))
    for root, left in _left_tables(job, unheld, scan, history).items():
        members = [each for each in scan.inputs if each.file.path.startswith(f"{root}/")]
        # Unlike a Delta table, a dataset that is saved anew may well have only new rows.
        may_append = not scan.listing.tables[root].id
        if job.append and may_append:
            continue
        if not job.overwrite:
            # Whatever is new in the table may hold those rows again.
            new = [each.path for each in members if not known.held_by(each)]
            error = _rewritten(root) if may_append else _table_changed(root)
            failures |= dict.fromkeys([job.recorded(root), *new], error)
        elif not any(each.path in failures for each in members):
            replaced |= {source.id: source.path for source in left}
    kept = known.with_bases(
        [
            *(source for source in known if source.content.key in held),
            *(source for source in unheld if source.id not in replaced),
        ]
    )
    dropped = [source for source in known if source.id not in kept.by_id]

    # A file that replaces another whole takes its place in the order.
    taken = {source.number for source in kept}
    numbers = {replaced[s.id]: s.number for s in dropped if s.id in replaced}
    numbers = {path: number for path, number in numbers.items() if number not in taken}
    sources = Sources([*kept, *_new_sources(job, scan, known, kept, numbers, failures)])
    holders = sources.holders(scan.inputs)
    tables = map(job.recorded, scan.listing.tables)
    places, departed = _whereabouts(sources, holders, scan, history, failures, tables)
    dropped_rows = _dropped_rows(history.segments, sources)
    return Tracing(sources, dropped, dropped_rows, holders, places, departed, failures)


def _dropped_rows(stored: Iterable[Segment], sources: Sources) -> dict[str, int]:
    """Besides whole sources, that is a last row whose record has grown since."""
    rows = Counter[str]()
    for segment in stored:
        source = segment.source
        stop = sources.stop(source) if source.id in sources.by_id else 0
        if stop < segment.stop:
            rows[source.path] += segment.between(max(stop, segment.start), segment.stop).rows
    return dict(+rows)


def _displaced(
    unheld: list[Source],
    inputs: Mapping[str, Input],
    history: History,
    held: Mapping[str, list[Input]],
) -> dict[str, list[Source]]:
    """By path, the sources that were last seen where an input has now been rewritten."""
    rotated_onto = _rotated_onto(inputs, held, history)
    alike = defaultdict(list)
    for source in unheld:
        alike[source.content.key].append(source)
    displaced, unsettled = defaultdict(list), set(history.manifest.pending)
    for key, twins in alike.items():
        own = {source.path: source for source in twins}
        # One that an interrupted run meant to drop still claims its own path.
        paths = set(history.places(key)) - rotated_onto
        paths |= {source.path for source in twins if source.id in unsettled}
        for path in filter(inputs.__contains__, paths):
            # Each of several identical files answers for one source only.
            source = own.get(path, twins[0])
            if key in history.manifest.places or not _was_succeeded(source, inputs[path], history):
                displaced[path].append(source)
    return displaced


def _rotated_onto(
    inputs: Mapping[str, Input], held: Mapping[str, list[Input]], history: History
) -> set[str]:
    """The paths to which a rotation has moved known content. What lay there was the oldest log:
    it was removed, not rewritten."""
    # A quiet day leaves an empty log, which is rotated like any other.
    empty = (each for each in inputs.values() if not each.content.length)
    found = {each.path for each in empty if each.file.is_rotated}
    for key, holders in held.items():
        before, now = set(history.places(key)), {each.path for each in holders}
        is_refilled = any(path in inputs for path in before - now)
        found |= {path for path in now - before if is_refilled or inputs[path].file.is_rotated}
    return found


def _was_succeeded(source: Source, successor: Input, history: History) -> bool:
    """Whether an earlier run annotated this content as a new file at the same path."""
    held = (s for key in history.sources.held_by(successor) for s in history.sources.by_key[key])
    return any(each.path == source.path and each.number != source.number for each in held)


def _left_tables(
    job: Job, unheld: list[Source], scan: Scan, history: History
) -> dict[str, list[Source]]:
    """By a table's root, the sources whose files its current version does not have.

    A run that is given only some partitions cannot replace the rows of the others.
    """
    left = defaultdict(list)
    listed = [*(each.path for each in scan.inputs), *scan.failures]
    for root, table in scan.listing.tables.items():
        inside, current = f"{job.recorded(root)}/", set(map(job.recorded, table.files))
        given = {path.removeprefix(inside) for path in listed if path.startswith(inside)}
        given_folders = {path.rpartition("/")[0] for path in given}
        is_all_given = given >= current
        for source in unheld:
            folders = {"", *_endings(source.path.rpartition("/")[0])}
            if not is_all_given and given_folders.isdisjoint(folders):
                continue
            places = history.places(source.content.key)
            # A copy of a table has its id too.
            has_moved = table.id and source.table == table.id and scan.gone.issuperset(places)
            # Format 1 records no table, and one that is made anew in its place has another id.
            lay_inside = any(path.startswith(inside) for path in [source.path, *places])
            if (has_moved or lay_inside) and current.isdisjoint(_endings(source.path)):
                left[root].append(source)
    return left


def _endings(path: str) -> Iterator[str]:
    """The path from each of the folders above it."""
    steps = path.split("/")
    return ("/".join(steps[first:]) for first in range(len(steps)))


def _new_sources(
    job: Job,
    scan: Scan,
    known: Sources,
    kept: Sources,
    numbers: Mapping[str, int],
    failures: Mapping[str, BatchnerError],
) -> Iterator[Source]:
    ids = set(known.by_id)

    def source_of(each: Input, number: int) -> Source:
        file, survey = each.file, each.survey
        assert survey is not None
        id = job.digest(file.name + each.content.key)[:12]
        while id in ids:
            id = digest_of(id)[:12]
        ids.add(id)
        return Source(
            id,
            number,
            job.recorded(file.name),
            each.path,
            (file.size, file.mtime_ns),
            each.content,
            survey.rows,
            dialect=survey.dialect,
            table=scan.listing.tables[file.table].id if file.table else "",
        )

    taken = {*numbers.values(), *(source.number for source in kept)}
    free_numbers = (number for number in count() if number not in taken)
    inputs = {each.file.path: each for each in scan.inputs}
    for file in scan.listing.files:
        each = inputs.get(file.path)
        if each and kept.held_by(each):
            continue
        # A file that fails keeps its place in the order for the run that gets it right.
        number = numbers[each.path] if each and each.path in numbers else next(free_numbers)
        if each and each.path not in failures and each.survey and each.survey.rows:
            yield source_of(each, number)

    for key, files in _by_longest_source(scan.inputs, kept).items():
        grown = [each for each in files if each.content.key != key and each.path not in failures]
        if grown:
            yield from _growth(grown, _paired(kept.by_key[key], files), kept, source_of)


def _by_longest_source(inputs: Iterable[Input], sources: Sources) -> dict[str, list[Input]]:
    """By key, the files that begin with that content and with no longer one that is known."""
    found = defaultdict(list)
    for each in inputs:
        if key := next(filter(sources.by_key.__contains__, each.keys), None):
            found[key].append(each)
    return found


def _paired(twins: list[Source], files: list[Input]) -> dict[str, Source]:
    """By path, the source that each file is: in order, if all have moved. The rest are copies."""
    paths = dict.fromkeys(each.path for each in files)
    in_place = {source.path: source for source in twins if source.path in paths}
    return in_place or dict(zip(paths, twins, strict=False))


def _growth(
    grown: list[Input],
    originals: Mapping[str, Source],
    kept: Sources,
    source_of: Callable[[Input, int], Source],
) -> Iterator[Source]:
    """For files that go on from one content. A copy shares new records, but two originals don't."""
    added: dict[str, list[Source]] = defaultdict(list)
    any_original = next(iter(originals.values()))
    for each in sorted(grown, key=lambda each: (each.content.length, each.path not in originals)):
        if each.survey is None:
            continue
        begun = [source for key in each.keys for source in added[key]]
        shared = (s for s in begun if s.path not in originals or each.path not in originals)
        if base := next(shared, None):
            first_row = min(base.rows, each.old_rows)
            if base.content.key == each.content.key:
                continue
        else:
            base = originals.get(each.path, any_original)
            # Another original has found where a half-written record begins.
            first_row = min(kept.stop(base), each.old_rows, *(s.first_row for s in begun))
        if first_row < each.survey.rows:
            source = source_of(each, base.number)
            source = structs.replace(source, base=base.id, first_row=first_row)
            added[each.content.key].append(source)
            yield source


def _whereabouts(
    sources: Sources,
    holders: Mapping[str, list[Input]],
    scan: Scan,
    history: History,
    failures: Mapping[str, BatchnerError],
    tables: Iterable[str],
) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Where each content is now, and the sources that have left their own path."""
    settled = {each.path for each in scan.inputs if each.path not in failures}
    # Until --overwrite, a vacuumed file must stay known as one of its table's.
    stopped = tuple(f"{root}/" for root in tables if root in failures)
    gone = {path for path in scan.gone if not path.startswith(stopped)}
    places, departed = {}, []
    for key, twins in sources.by_key.items():
        unseen = (p for p in history.places(key) if p not in settled and p not in gone)
        paths = dict.fromkeys([*(each.path for each in holders.get(key, ())), *unseen])
        places[key] = list(paths)
        departed += [source.id for source in twins if source.path not in paths]
    return places, tuple(sorted(departed))


def _rewritten(path: str) -> UsageError:
    return UsageError(
        f"{path}: It was rewritten after it was annotated. Add --overwrite to replace "
        "its earlier rows, or --append to keep them and add the new ones."
    )


def _table_changed(root: str) -> UsageError:
    return UsageError(
        f"{root}: A delete, update or compaction has rewritten files of this table that were "
        "annotated. Add --overwrite to replace their rows with the table's current ones."
    )
