"""The rule for reruns: what becomes of each source, and which sources are new.

Content says what is done: a file skips the records of every source that it holds. Only the user's
word deletes: a source goes only under `--overwrite`, if no input holds it and other content has
been written in its place.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from msgspec import structs

from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Input, Sources
from batchner.job.request import Job
from batchner.job.scan import Scan
from batchner.output.footer import Source, digest_of


@dataclass(frozen=True)
class Tracing:
    #: Those that the output has rows of from now on, the new ones among them.
    sources: Sources
    #: Those whose rows go.
    dropped: list[Source]
    #: By key, the inputs that begin with that content, and all the paths where it is known to be.
    holders: dict[str, list[Input]]
    places: dict[str, list[str]]
    #: The ids for `Notes.departed`.
    departed: tuple[str, ...]
    #: By path, what cannot be annotated, with the files that need the user's word among them.
    failures: dict[str, BatchnerError]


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
            failures.setdefault(path, _rewritten(inputs[path]))
    for root, left in _left_tables(job, unheld, scan, history).items():
        members = [each for each in scan.inputs if each.file.table == root]
        if not job.overwrite:
            # Whatever is new in the table may hold those rows again.
            new = [each.path for each in members if not known.held_by(each)]
            failures |= dict.fromkeys([job.recorded(root), *new], _table_changed(root))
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
    return Tracing(sources, dropped, holders, places, departed, failures)


def _displaced(
    unheld: list[Source],
    inputs: Mapping[str, Input],
    history: History,
    held: Mapping[str, list[Input]],
) -> dict[str, list[Source]]:
    """By path, the sources that were last seen where an input has now been rewritten."""
    moved_onto = _moved_onto(held, history)
    alike = defaultdict(list)
    for source in unheld:
        alike[source.content.key].append(source)
    displaced, unsettled = defaultdict(list), set(history.manifest.pending)
    for key, twins in alike.items():
        own = {source.path: source for source in twins}
        # One that an interrupted run meant to drop still claims its own path.
        paths = set(history.places(key)) - moved_onto
        paths |= {source.path for source in twins if source.id in unsettled}
        for path in filter(inputs.__contains__, paths):
            # Each of several identical files answers for one source only.
            source = own.get(path, twins[0])
            if key in history.manifest.places or not _was_succeeded(source, inputs[path], history):
                displaced[path].append(source)
    return displaced


def _moved_onto(held: Mapping[str, list[Input]], history: History) -> set[str]:
    """The paths to which known content has moved. What lay there was removed, not rewritten, as
    the oldest of a set of rotated logs is."""
    found: set[str] = set()
    for key, holders in held.items():
        before, now = set(history.places(key)), {each.path for each in holders}
        if before - now:
            found |= now - before
    return found


def _was_succeeded(source: Source, successor: Input, history: History) -> bool:
    """Whether an earlier run annotated this content as a new file at the same path."""
    held = (s for key in history.sources.held_by(successor) for s in history.sources.by_key[key])
    return any(each.path == source.path and each.number != source.number for each in held)


def _left_tables(
    job: Job, unheld: list[Source], scan: Scan, history: History
) -> dict[str, list[Source]]:
    """By a table's root, the sources whose files its current version does not have."""
    left = defaultdict(list)
    for root, files in scan.listing.tables.items():
        inside, live = f"{job.recorded(root)}/", set(map(job.recorded, files))
        for source in unheld:
            # The table may have been moved since the source was annotated.
            paths = {source.path, *history.places(source.content.key)} - live
            if any(path.startswith(inside) for path in paths):
                left[root].append(source)
    return left


def _new_sources(
    job: Job,
    scan: Scan,
    known: Sources,
    kept: Sources,
    numbers: Mapping[str, int],
    failures: Mapping[str, BatchnerError],
) -> Iterator[Source]:
    taken = {*numbers.values(), *(source.number for source in kept)}
    free_numbers = (number for number in count() if number not in taken)
    ids, continuing = set(known.by_id), []
    inputs = {each.file.path: each for each in scan.inputs}
    for file in scan.listing.files:
        each = inputs.get(file.path)
        if each and each.content.key in kept.by_key:
            continue
        if each and kept.held_by(each):
            continuing.append(each)
            continue
        # A file that fails keeps its place in the order for the run that gets it right.
        number = numbers[each.path] if each and each.path in numbers else next(free_numbers)
        if each and each.path not in failures and each.survey and each.survey.rows:
            yield _source_of(job, each, number, ids)

    added: dict[str, Source] = {}
    for each in sorted(continuing, key=lambda each: each.content.length):
        if each.path in failures or each.survey is None or each.content.key in added:
            continue
        key = next(key for key in each.keys if key in added or key in kept.by_key)
        twins = kept.by_key.get(key) or [added[key]]
        base = next((source for source in twins if source.path == each.path), twins[0])
        first_row = min(base.rows if key in added else kept.stop(base), each.old_rows)
        if first_row < each.survey.rows:
            source = _source_of(job, each, base.number, ids)
            added[each.content.key] = structs.replace(source, base=base.id, first_row=first_row)
    yield from added.values()


def _source_of(job: Job, each: Input, number: int, ids: set[str]) -> Source:
    assert each.survey is not None
    file = each.file
    id = digest_of(file.name + each.content.key)[:12]
    while id in ids:
        id = digest_of(id)[:12]
    ids.add(id)
    name, stamp = job.recorded(file.name), (file.size, file.mtime_ns)
    rows, dialect = each.survey.rows, each.survey.dialect
    return Source(id, number, name, each.path, stamp, each.content, rows, dialect=dialect)


def _whereabouts(
    sources: Sources,
    holders: Mapping[str, list[Input]],
    scan: Scan,
    history: History,
    failures: Mapping[str, BatchnerError],
    tables: Iterable[str],
) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Where each content is now, and the sources that must never again claim their own path."""
    settled = {each.path for each in scan.inputs if each.path not in failures}
    was_departed = set(history.notes.departed)
    # Until --overwrite, a vacuumed file must stay known as one of its table's.
    stopped = tuple(f"{root}/" for root in tables if root in failures)
    gone = {path for path in scan.gone if not path.startswith(stopped)}
    places, departed = {}, []
    for key, twins in sources.by_key.items():
        unseen = (p for p in history.places(key) if p not in settled and p not in gone)
        paths = dict.fromkeys([*(each.path for each in holders.get(key, ())), *unseen])
        places[key] = list(paths)
        # A mere rename leaves the output untouched: the manifest follows it.
        departed += [
            source.id
            for source in twins
            if source.path not in paths
            and (not paths or source.path in settled or source.id in was_departed)
        ]
    return places, tuple(sorted(departed))


def _rewritten(each: Input) -> UsageError:
    return UsageError(
        f"{each.file.path}: It was rewritten after it was annotated. Add --overwrite to replace "
        "its earlier rows, or --append to keep them and add the new ones."
    )


def _table_changed(root: str) -> UsageError:
    return UsageError(
        f"{root}: A delete, update or compaction has rewritten files of this table that were "
        "annotated. Add --overwrite to replace their rows with the table's current ones."
    )
