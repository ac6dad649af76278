"""`redact --audit DIR`: a second output, with the original texts and the spans that were hidden.

It has the parts of the job's own output, under the same names, and is written just before them.
Rows that it lacks count as not done, and rows that the output drops go from it too.
"""

from collections.abc import Iterable

import pyarrow as pa
from msgspec import structs

from batchner.corpus.column_paths import named_text_columns
from batchner.corpus.input_file import InputFile
from batchner.corpus.schema import spellings
from batchner.errors import UsageError
from batchner.job.plan import Plan
from batchner.job.product import Entities
from batchner.job.settings import differences
from batchner.job.tasks import make_repairs, needed_repairs
from batchner.options import Options
from batchner.output.footer import Footer, Layout, Part, Segment, Settings
from batchner.output.location import Output
from batchner.output.state import Manifest
from batchner.output.store import EMPTY_PART

#: For the spans, the first of these that no input column has taken.
_COLUMN_NAMES = ("entities", "hidden_entities")


def lacking(audit: Output, redacted: Iterable[Part], settings: Settings) -> set[tuple[str, int]]:
    """The source's id and the start of each segment that is not in its part of the audit."""
    own = {part.name: part for part in audit.store.parts()}
    segments = (segment for part in own.values() for segment in part.footer.segments)
    if any(segment.settings.salt_check != settings.salt_check for segment in segments):
        raise UsageError(
            f"--audit {audit.path} holds the rows of another job. Choose a new or empty folder, "
            "or delete that one."
        )
    return {key for part in redacted for key in lacking_in(own.get(part.name), part)}


def follow(audit: Output, plan: Plan) -> None:
    """Keep only the rows that the plan keeps, in the columns that it has settled."""
    parts, layout = audit.store.parts(), layout_of(plan.layout, plan.settings)
    kept = {part.name: held_in(part, plan.kept.get(part.name, ())) for part in parts}
    empty = plan.empty_part and Part(EMPTY_PART, Footer(layout, fates=plan.empty_part.footer.fates))
    # By its manifest, any job knows the audit for an output, and does not take it for input.
    audit.state.save("manifest", Manifest(passed_over=dict(plan.scan.listing.passed_over)))
    audit.store.mark_incomplete()
    make_repairs(list(needed_repairs(parts, kept, [], layout, empty)), audit.store)


def layout_of(redacted: Layout, settings: Settings) -> Layout:
    """The columns that are written, with their texts as they were, and the spans of each."""
    inputs: pa.Schema = redacted.inputs
    text_columns = named_text_columns(inputs, settings.asked["text_column"])
    for name in _COLUMN_NAMES:
        added = Entities(name).columns(Options(), text_columns)
        if not any(spellings(inputs.names, column.name) for column in added):
            return Layout(inputs, tuple(added))
    raise UsageError(f"--audit adds the column {name!r}. Leave the input's own out, or rename it.")


def held_in(part: Part | None, segments: Iterable[Segment]) -> list[Segment]:
    """Those of the redacted segments that a part of the audit holds, as it has them."""
    by_start = {_start_of(each): each for each in part.footer.segments} if part else {}
    return [
        structs.replace(each, source=own.source)
        for each in segments
        if (own := by_start.get(_start_of(each))) and _covers(own, each)
    ]


def lacking_in(part: Part | None, redacted: Part) -> set[tuple[str, int]]:
    segments = redacted.footer.segments
    return set(map(_start_of, segments)) - set(map(_start_of, held_in(part, segments)))


def with_real_names(segment: Segment, file: InputFile) -> Segment:
    """The audit is as private as the inputs, so it can say where a row came from."""
    source = structs.replace(segment.source, name=file.name, path=file.path)
    return structs.replace(segment, source=source)


def _start_of(segment: Segment) -> tuple[str, int]:
    return segment.source.id, segment.start


def _covers(own: Segment, redacted: Segment) -> bool:
    has_rows = own.stop >= redacted.stop and own.sample == redacted.sample
    is_alike = own.settings is redacted.settings or not differences(own.settings, redacted.settings)
    return has_rows and is_alike
