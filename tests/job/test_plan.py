"""The planner on its own: no file is read or written here."""

import pyarrow as pa
import pytest

from batchner.corpus.discover import Listing
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Block, Survey, pack_schema
from batchner.errors import UsageError
from batchner.job.history import History
from batchner.job.plan import make_plan
from batchner.job.request import Job
from batchner.job.scan import Input, Scan
from batchner.job.settings import outdated
from batchner.job.shards import assign
from batchner.output.footer import FileContent, Footer, Part, Settings
from batchner.output.state import Manifest


def file(name, records, *prefixes, columns=("text",), groups=(0,)):
    """A letter stands for each record, so that "abc" begins with "ab"."""
    schema = pack_schema(pa.schema(dict.fromkeys(columns, pa.string())))
    survey = Survey(len(records), schema, tuple(Block(row, 100, True) for row in groups))
    return Input(
        InputFile(name, name, len(records), 0, name.split(".")[1]),
        name,
        name,
        FileContent(records, len(records), "", 0),
        {prefix: len(prefix) for prefix in prefixes},
        survey,
        {prefix: len(prefix) for prefix in prefixes},
    )


class Output:
    def __init__(self):
        self.parts, self.manifest = {}, Manifest()

    def plan(self, *inputs, gone=(), min_score=0.0, **options):
        settings = Settings({"text_column": ["text"], "keep_columns": None}, ())
        settings.asked["min_score"] = min_score
        listing, paths = Listing([each.file for each in inputs]), [each.path for each in inputs]
        scan = Scan(listing, paths, list(inputs), gone=set(gone))
        history = History([self.parts[name] for name in sorted(self.parts)], self.manifest, False)
        job = Job((), "out", **options)
        return make_plan(job, settings, scan, history, outdated(job, settings))

    def run(self, *inputs, **options):
        plan = self.plan(*inputs, **options)
        for repair in plan.repairs:
            self.parts.pop((repair.old or repair.new).name, None)
            self.parts |= {repair.new.name: repair.new} if repair.new else {}
        for task in plan.tasks:
            self.parts[task.name] = Part(task.name, Footer(plan.layout, tuple(task.segments)))
        self.manifest = plan.manifest
        self.manifest = self.plan(*inputs, **options).manifest
        return plan


@pytest.fixture
def output():
    return Output()


def work(plan):
    """For each task, the records that it annotates."""
    return [
        "".join(t.input.content.digest[t.segment.start : t.segment.stop] for t in task.todo)
        for task in plan.tasks
    ]


def test_whoever_plans_later_arrives_at_the_same_parts_for_the_rest(output):
    inputs = file("a.jsonl", "abcde"), file("b.jsonl", "fg")
    first = output.run(*inputs, part_rows=2)
    assert work(first) == ["ab", "cd", "e", "fg"]
    assert output.plan(*inputs).is_complete
    output.manifest = Manifest()
    for task in first.tasks[1::2]:
        del output.parts[task.name]
    assert [t.name for t in output.plan(*inputs, part_rows=2).tasks] == [
        task.name for task in first.tasks[1::2]
    ]


def test_many_files_may_match_one_source_and_go_their_own_ways(output):
    output.run(file("a.jsonl", "ab"))
    inputs = file("a.jsonl", "abc", "ab"), file("b.jsonl", "ab"), file("c.jsonl", "abx", "ab")
    assert sorted(work(output.run(*inputs))) == ["c", "x"]
    assert sorted(work(output.plan(*inputs, min_score=0.5, overwrite=True))) == ["ab", "c", "x"]


def test_other_content_at_a_known_path_needs_the_users_word(output):
    output.run(file("a.jsonl", "ab"))
    new = file("a.jsonl", "xy")
    stopped = output.plan(new)
    assert (list(stopped.failures), stopped.tasks, stopped.repairs) == (["a.jsonl"], [], [])
    assert output.plan(new, overwrite=True).dropped_rows == {"a.jsonl": 2}
    assert output.plan(new, append=True).dropped_rows == {}
    rotated = output.plan(new, file("a1.jsonl", "ab"), overwrite=True)
    assert (work(rotated), rotated.dropped_rows) == (["xy"], {})


def test_an_older_log_that_is_edited_in_place_is_rewritten(output):
    output.run(file("a.jsonl.1", "ab"))
    assert list(output.plan(file("a.jsonl.1", "xy")).failures) == ["a.jsonl.1"]


def test_a_path_that_was_seen_empty_is_free_even_without_the_manifest(output):
    output.run(file("a.jsonl", "ab"))
    output.run(gone=["a.jsonl"])
    output.manifest = Manifest()
    plan = output.plan(file("a.jsonl", "xy"), overwrite=True)
    assert (work(plan), plan.dropped_rows) == (["xy"], {})


def test_a_path_that_a_run_was_not_given_stays_known(output):
    output.run(file("a.jsonl", "ab"))
    output.run(file("b.jsonl", "cd"))
    assert list(output.plan(file("a.jsonl", "xy")).failures) == ["a.jsonl"]


def test_overwrite_drops_only_what_no_other_file_has_or_had(output):
    output.run(file("a.jsonl", "ab"))
    output.run(file("a.jsonl", "abc", "ab"), file("b.jsonl", "abx", "ab"))
    plan = output.plan(file("a.jsonl", "y"), gone=["b.jsonl"], overwrite=True)
    assert plan.dropped_rows == {"a.jsonl": 1}


def test_overwrite_drops_the_rows_of_only_one_of_two_identical_files(output):
    output.run(file("a.jsonl", "ab"), file("b.jsonl", "ab"))
    output.manifest = output.plan(file("a.jsonl", "y"), gone=["b.jsonl"], overwrite=True).manifest
    plan = output.run(file("a.jsonl", "y"), gone=["b.jsonl"], overwrite=True)
    assert plan.dropped_rows == {"a.jsonl": 2}
    assert output.plan(file("a.jsonl", "y"), overwrite=True).dropped_rows == {}


def test_a_replacement_that_does_not_fit_costs_no_rows(output):
    output.run(file("a.jsonl", "ab"))
    plan = output.plan(file("a.jsonl", "xy", columns=("text", "entities")), overwrite=True)
    assert (list(plan.failures), plan.dropped_rows, plan.repairs) == (["a.jsonl"], {}, [])


def test_a_new_column_is_a_repair_and_other_settings_are_refused(output):
    output.run(old := file("a.jsonl", "ab"))
    (repair,) = output.plan(old, file("b.jsonl", "c", columns=("text", "late"))).repairs
    assert repair.new.footer.layout.schema.names == ["text", "late", "entities"]
    with pytest.raises(UsageError, match=r"--min-score is 0\.5, was 0\.0"):
        output.plan(old, min_score=0.5)


def test_no_row_group_is_split_between_shards(output):
    plan = output.plan(file("a.parquet", "abcdefghijklm", groups=(0, 5, 6, 7, 11)), part_rows=3)
    assert work(plan) == ["abc", "def", "g", "hij", "klm"]
    firsts = [task.segments[0] for task in plan.tasks]
    owners = assign([each.size for each in firsts], [each.is_seekable for each in firsts], 9)
    assert owners == [0, 0, 1, 2, 2]
