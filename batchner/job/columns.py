"""The columns that every part of the output will have."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec import structs

from batchner.corpus.columns import spellings
from batchner.corpus.schema import settle
from batchner.corpus.widening import widen
from batchner.errors import BatchnerError, UsageError
from batchner.job.request import Job
from batchner.job.work import Work
from batchner.output.footer import Part, Settings
from batchner.output.layout import WORDS, Layout


def settle_layout(
    job: Job, settings: Settings, parts: Sequence[Part], work: Work
) -> tuple[Layout, dict[str, BatchnerError]]:
    """The columns, and by path the files that do not fit them."""
    # Parts differ only where a change of columns was interrupted.
    stored = [part.footer.layout for part in parts if work.kept[part.name]]
    own = job.product.columns(job.options, settings.asked["text_column"])
    layout = Layout(settle(None, [each.inputs for each in stored])[0], tuple(own))
    for each in stored:
        layout = _with_columns_of(each, layout)
    if clash := _clash(layout.inputs, layout):
        raise UsageError(f"The existing output: {clash}")

    inputs = work.inputs()
    schemas = [each.survey.schema for each in inputs if each.survey]
    schema, conflicts = settle(layout.inputs, schemas)
    conflicts |= {at: clash for at, own in enumerate(schemas) if (clash := _clash(own, layout))}
    absent = [n for n in settings.asked["keep_columns"] or () if not spellings(schema.names, n)]
    if absent and inputs and not conflicts:
        raise UsageError(
            f"--keep-columns names {', '.join(absent)}, but no input has such a column. Check the "
            "spelling. A field inside a column cannot be kept apart from the rest of it."
        )
    return Layout(schema, layout.added), {
        inputs[at].path: UsageError(f"{inputs[at].file.path}: {reason}")
        for at, reason in conflicts.items()
    }


def _with_columns_of(stored: Layout, layout: Layout) -> Layout:
    """Rows that stay lose none of their results, whatever the settings are now."""
    added = list(layout.added)
    for old in stored.added:
        if (new := layout.successor(old)) is None:
            added.append(old)
        elif new.type != old.type:
            wider = widen(pa.field(new.name, new.type), pa.field(new.name, old.type), new.name)
            added[added.index(new)] = structs.replace(new, type=wider.type)
    return Layout(layout.inputs, tuple(added))


def _clash(schema: pa.Schema, layout: Layout) -> str | None:
    for column in layout.added:
        if not (found := spellings(schema.names, column.name)):
            continue
        if column.kind == WORDS:
            return (
                f"It already has a column {found[0]!r}, which --words would add. "
                "Leave that column out with --keep-columns, or drop --words."
            )
        return f"It already has a column {found[0]!r}. Name the new one with --output-column."
    return None
