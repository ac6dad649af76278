"""Who opens a job, who does which tasks, and who closes it. A lone run does all three."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from batchner.corpus.discover import Listing
from batchner.errors import BatchnerError
from batchner.job.board import clear_board
from batchner.job.plan import Plan
from batchner.job.tasks import Task
from batchner.output.footer import Settings
from batchner.output.layout import Layout
from batchner.output.location import Output

#: Opens or closes the job for these files, and gives the plan by which it did so.
Step = Callable[[Listing], Plan]


@dataclass(frozen=True)
class Share:
    """What one shard has to do."""

    settings: Settings
    layout: Layout
    tasks: list[Task]
    #: Its rows that are done already.
    done_rows: int
    failures: dict[str, BatchnerError]


class Team(Protocol):
    """The shards of a job, as one of them sees it."""

    def start(self, open_job: Step) -> Share:
        """The first shard opens the job, while the others wait."""

    def finish(self, close_job: Step, has_failed: bool) -> None:
        """The last shard closes the job."""


class Alone(Team):
    def __init__(self, output: Output, listing: Listing) -> None:
        self._output, self._listing = output, listing

    def start(self, open_job: Step) -> Share:
        plan = open_job(self._listing)
        clear_board(self._output)
        return Share(plan.settings, plan.layout, plan.tasks, plan.done_rows(), plan.failures)

    def finish(self, close_job: Step, has_failed: bool) -> None:
        close_job(self._listing)
