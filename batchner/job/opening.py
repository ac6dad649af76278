"""Before the work: saying what the plan found, and withdrawing the claim to be complete."""

from batchner.job.closing import accepted_rows
from batchner.job.planning.plan import Plan
from batchner.job.planning.repair import repairs_needed
from batchner.job.status import note_inputs
from batchner.job.summary import Summary
from batchner.output.location import Output
from batchner.output.parts import Part


def open_job(plan: Plan, output: Output) -> list[tuple[Part, Part]]:
    """Returns the repairs that must come before any new part."""
    repairs = repairs_needed(plan)
    note_inputs(plan, output)
    if plan.tasks or repairs or plan.failures or plan.is_cut_short:
        output.state.save("accepted", accepted_rows(output, plan.parts))
        output.store.mark_incomplete()
    return repairs


def describe_inputs(plan: Plan, summary: Summary) -> None:
    gone = [entry.segment.source for entry in plan.kept if entry.input is None]
    summary.removed = list({s.id: s.name for s in gone if s.path not in plan.failures}.values())
    summary.copies = plan.copies
    summary.passed_over = dict(plan.listing.passed_over)
