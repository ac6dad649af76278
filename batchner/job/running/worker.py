"""The model on one device: in this process, in a child, or in a Ray actor."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from batchner.job.planning.settings import annotator_options, settled_by
from batchner.job.planning.tasks import Task
from batchner.job.running.buffers import PieceReader
from batchner.job.running.shard import OnProgress, Outcome, run_shard
from batchner.output.footer import Footer, Settings
from batchner.output.location import Output


class Worker:
    def __init__(self, output: Output, device: str | None, cpu_workers: int = 1) -> None:
        """`cpu_workers` split this machine's cores."""
        self._output, self._device, self._cpu_workers = output, device, cpu_workers
        self._readers: dict[int, PieceReader] = defaultdict(PieceReader)
        self._progress = [0.0, 0.0, 0.0]
        self._progress_lock = threading.Lock()

    def load(self, settings: Settings) -> tuple[Settings, str]:
        """Returns the settings with nothing left open, and a line about them for the log."""
        from batchner.annotator.annotator import Annotator

        if self._cpu_workers > 1:
            import torch

            torch.set_num_threads(max(torch.get_num_threads() // self._cpu_workers, 1))
            self._cpu_workers = 1
        self._annotator = Annotator(**annotator_options(replace(settings, device=self._device)))
        self.settings, chosen = settled_by(self._annotator, settings), self._annotator.options
        return self.settings, (
            f"{chosen.model} on {chosen.device} in {chosen.precision} "
            f"({self._annotator.tagger.engine}), scheme {chosen.scheme}, "
            f"windows of {chosen.window} tokens"
        )

    def run(self, tasks: Sequence[Task], layout: Footer, on_progress: OnProgress) -> Outcome:
        with closing(PieceReader()) as reader:
            return self._run(tasks, layout, reader, on_progress)

    def run_in_lane(self, lane: int, task: Task, layout: Footer) -> Outcome:
        """A lane keeps its file open from task to task, so that it is decompressed once."""
        return self._run([task], layout, self._readers[lane], self._note_progress)

    def take_progress(self) -> list[float]:
        with self._progress_lock:
            progress, self._progress = self._progress, [0.0, 0.0, 0.0]
        return progress

    def _run(
        self, tasks: Sequence[Task], layout: Footer, reader: PieceReader, on_progress: OnProgress
    ) -> Outcome:
        return run_shard(
            tasks, layout, self.settings, self._annotator, self._output, reader, on_progress
        )

    def _note_progress(self, *steps: float) -> None:
        with self._progress_lock:
            self._progress = [sum(pair) for pair in zip(self._progress, steps, strict=True)]
