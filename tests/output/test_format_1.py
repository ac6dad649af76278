"""Outputs that batchner 0.1.0 stored: see make_format_1.py."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from batchner.job.history import History
from batchner.output.location import Output
from tests.job.files import append, column, ids, lines, snapshot

IDS = [*range(6), *range(10, 15), 20, 21, 22]


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(filter="data")


@pytest.fixture
def resume(cli):
    def run(output, *options, code=0, source="in"):
        fixed = ["--model", "model", "--part-rows", 2, "--max-rejects", 2, "--json"]
        result = cli("annotate", source, "-o", output, *fixed, *options)
        assert result.code == code, result.stderr
        return result

    return run


def numbered(output):
    return [id for id in ids(output) if id not in (None, 90)]


@pytest.mark.parametrize("output", ["finished", "finished.parquet"])
@pytest.mark.parametrize("has_state", [True, False])
def test_a_finished_output_has_nothing_to_do(resume, cli, output, has_state):
    before = pq.read_table(output)
    if not has_state:
        shutil.rmtree(f"{output}.batchner")
    for options in ([], ["--overwrite"], ["--aggregation", "first", "--no-clean"]):
        summary = resume(output, *options).json
        assert (summary["documents"], summary["skipped"], summary["complete"]) == (0, 17, True)
    assert pq.read_table(output).equals(before)
    status = cli("status", output, "--json", "--verify").json
    assert (status["rejected"], status["settings"][0]["release"]) == (2, "0.1.0")
    assert len(status["reject_examples"]) == (2 if has_state else 1)


@pytest.mark.parametrize("output", ["finished", "finished.parquet"])
def test_its_files_go_on_growing_and_rotating(resume, cli, output):
    Path("in/backup.jsonl").write_bytes(lines(0, 3) + b"bad\n" + lines(3, 6))
    append("in/a.jsonl", lines(6, 8, late=1))
    append("in/a.jsonl.1.gz", Path("in/a.jsonl").read_bytes())
    Path("in/a.jsonl").unlink()
    append("in/b.jsonl.gz", lines(15, 16))
    append("in/c.csv", b"c3,Cy\n")
    assert resume(output).json["documents"] == 4
    assert numbered(output) == [*range(8), *range(10, 16), 20, 21, 22]
    Path("in/b.jsonl").write_bytes(gzip.decompress(Path("in/b.jsonl.gz").read_bytes()))
    shutil.rmtree(f"{output}.batchner")
    assert resume(output, "--overwrite").json["documents"] == 0
    settings = cli("status", output, "--json").json["settings"]
    assert {(each["release"] == "0.1.0", each["clean"]) for each in settings} == {
        (True, False),
        (False, True),
    }


@pytest.mark.parametrize(
    ("name", "stop"), [("b.jsonl", 15), ("renamed.jsonl", 17), ("b.jsonl.gz", 15)]
)
def test_a_file_that_it_knew_compressed_may_be_decompressed(resume, name, stop):
    Path("in/b.jsonl.gz").unlink()
    append(f"in/{name}", lines(10, stop))
    append("in/alike.jsonl", lines(10, 11) + lines(31, 35))
    assert resume("finished").json["documents"] == 5 + stop - 15
    shutil.rmtree("finished.batchner")
    assert resume("finished", "--overwrite").json["documents"] == 0
    assert numbered("finished") == [*range(6), *range(10, stop), 20, 21, 22, 10, *range(31, 35)]


def test_a_decompressed_copy_beside_its_original_repeats_nothing(resume):
    resume("finished")
    append("in/b.jsonl", lines(10, 15))
    assert resume("finished").json["documents"] == 0
    shutil.copy("in/b.jsonl", "in/backup.jsonl")
    assert resume("finished").json["documents"] == 0


def test_a_compressed_file_with_a_new_column_is_rewritten(resume):
    resume("finished")
    Path("in/b.jsonl.gz").unlink()
    append("in/b.jsonl.gz", lines(10, 15).replace(b"}\n", b', "lang": "en"}\n'))
    assert resume("finished", "--overwrite").json["documents"] == 5
    assert "lang" in pq.read_table("finished").column_names


@pytest.mark.parametrize(
    ("output", "done"), [("half", 5), ("half.parquet", 5), ("sharded", 7), ("twins-half", 2)]
)
def test_a_half_done_output_is_finished(resume, output, done):
    is_twins = output == "twins-half"
    summary = resume(output, source="twins" if is_twins else "in").json
    assert (summary["skipped"], summary["complete"]) == (done, True)
    assert numbered(output) == ([0, 1, 0, 1] if is_twins else IDS)


def test_a_file_that_its_last_run_saw_gone_has_no_claim_on_its_path():
    history = History.of(Output("finished"))
    unplaced = [each.name for each in history.sources if not history.places(each.content.key)]
    assert unplaced == ["gone.jsonl"]


def test_a_half_done_array_is_finished_by_its_missing_shard(resume):
    before = snapshot("sharded")
    assert resume("sharded", "--shard", "0/2").json["complete"]
    assert numbered("sharded") == IDS
    assert before.items() <= snapshot("sharded").items()


def test_an_option_that_is_given_is_compared_with_what_was_in_force(resume):
    assert "--clean is on, was off" in resume("finished", "--clean", code=2).stderr
    assert resume("finished", "--clean", "--overwrite").json["documents"] == 17
    assert numbered("finished") == IDS
    assert 90 in ids("finished")


def test_a_draft_and_its_model_still_match_their_digests(resume):
    options = ["--draft", "draft", "--words", "--types", "PER", "--window", 32]
    append("in/a.jsonl", lines(6, 7))
    assert resume("drafted", *options).json["documents"] == 1
    assert None not in column("words", "drafted")[:7]
    assert "--types is unset, was PER" in resume("drafted", *options[:3], code=2).stderr


def test_a_footer_names_its_release_and_a_newer_format_is_refused(resume):
    resume("half")
    last = max(Path("half").glob("part-*"))
    footer = json.loads(pq.read_metadata(last).metadata[b"batchner"])
    assert (footer["format_version"], footer["release"] > "0.1.0") == (2, True)
    newer = {"batchner": json.dumps(footer | {"format_version": 3})}
    pq.write_table(pq.read_table(last).replace_schema_metadata(newer), last)
    assert "Upgrade batchner" in resume("half", code=2).stderr


def test_what_its_csv_file_gains_is_read_by_the_rules_of_today(resume):
    header = Path("in/c.csv").read_bytes().splitlines(keepends=True)[0]
    append("in/c.csv", header + b"c3,Cy\n")
    assert resume("finished").json["documents"] == 1


def test_status_counts_the_files_that_it_had_not_begun(cli):
    status = cli("status", "half", "--json").json
    assert (status["done"], status["remaining"]) == (5, 12)


@pytest.fixture
def misread():
    """As if 0.1.0 had taken a repeated header for a row: the part has other rows than the file."""
    (path,) = Path("finished").glob("part-00000003-*")
    footer = pq.read_metadata(path).metadata[b"batchner"]
    rows = pq.read_table(path)
    rows = rows.set_column(rows.column_names.index("key"), "key", [["key", "c2"]])
    pq.write_table(rows.replace_schema_metadata({"batchner": footer}), path)


def test_a_csv_file_that_it_misread_stops_the_job_once_it_grows(resume, misread):
    assert resume("finished").json["documents"] == 0
    append("in/c.csv", b"c3,Cy\n")
    for options in ([], ["--append"]):
        assert "c.csv: batchner 0.1.0 read" in resume("finished", *options, code=2).stderr
    assert resume("finished", "--overwrite").json["documents"] == 3
    assert [key for key in column("key", "finished") if key] == ["c1", "c2", "c3"]


@pytest.mark.parametrize("has_state", [True, False])
def test_misread_rows_are_replaced_wherever_their_file_has_gone(resume, misread, has_state):
    resume("finished")
    append("in/renamed.csv.gz", Path("in/c.csv").read_bytes() + b"c3,Cy\n")
    Path("in/c.csv").unlink()
    assert resume("finished", "--overwrite").json["documents"] == 3
    if not has_state:
        shutil.rmtree("finished.batchner")
    assert resume("finished").json["documents"] == 0
    assert [key for key in column("key", "finished") if key] == ["c1", "c2", "c3"]


def test_a_file_that_was_decompressed_and_has_grown_may_have_a_shorter_copy(resume):
    append("in/b.jsonl", lines(10, 17))
    assert resume("finished").json["documents"] == 2
    Path("in/b.jsonl.gz").rename("in/old.jsonl.gz")
    assert resume("finished").json["documents"] == 0


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz"])
def test_identical_files_in_several_partitions_each_go_on(resume, suffix):
    append(f"days/day=1/a.{suffix}", b"3,Cy\n" if suffix == "csv" else lines(2, 3))
    assert resume("partitioned", source="days").json["documents"] == 1
    assert resume("partitioned", source="days").json["skipped"] == 13


def test_a_file_that_awaits_its_turn_in_another_partition_is_no_twin(resume):
    assert resume("partitioned-half", source="days").json["documents"] == 10


def test_a_single_file_that_was_never_merged_can_be_exported(cli):
    assert cli("export", "half.parquet", "-o", "rows.jsonl").code == 0
    assert len(Path("rows.jsonl").read_text().splitlines()) == 5
