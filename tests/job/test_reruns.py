import gzip
import os
import shutil
import time
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

from tests.job.files import append, column, ids, is_complete, lines, shapes, snapshot

WITH_MODEL = False


def test_a_rerun_changes_nothing_even_without_the_state_folder(annotate):
    append("in/a.jsonl", lines(0, 10))
    assert annotate().json["documents"] == 10
    before = snapshot()
    shutil.rmtree("out.batchner")
    summary = annotate().json
    assert (summary["documents"], summary["skipped"]) == (0, 10)
    assert snapshot() == before
    assert before["_SUCCESS"] == b""


@pytest.mark.parametrize("name", ["in/b.jsonl", "in/b.jsonl.gz"])
def test_only_new_rows_and_files_are_annotated(annotate_to, out, name):
    append(name, lines(0, 5))
    annotate_to()
    append(name, lines(5, 7))
    append("in/a.jsonl", lines(7, 10))
    assert annotate_to().json["documents"] == 5
    assert ids(out) == list(range(10))


@pytest.mark.parametrize("name", ["in/a.jsonl", "in/a.jsonl.gz"])
def test_a_half_written_line_is_read_again_and_older_rejects_stay_accepted(annotate, name):
    append(name, b"bad\n" + lines(0, 2)[:-9])
    assert annotate("--max-rejects", 2).json["rejected"] == 2
    append(name, lines(0, 2)[-9:] + lines(2, 3))
    summary = annotate().json
    assert (summary["documents"], summary["rejected"], summary["rejected_total"]) == (2, 0, 1)
    assert ids() == [0, 1, 2]


@pytest.mark.parametrize("cut", range(16, 46, 3))
def test_a_csv_file_may_be_cut_anywhere(annotate, cut):
    data = b'id,text\n1,Anna\n2,"Bo\nin, Lyon\nat, noon\nnow"\n3,Cy\n4,Di\n'
    append("in/a.csv", data[:cut])
    annotate("--max-rejects", 9, "--part-rows", 2)
    append("in/a.csv", data[cut:])
    assert annotate().json["rejected_total"] == 0
    assert column("text") == ["Anna", "Bo\nin, Lyon\nat, noon\nnow", "Cy", "Di"]


def test_a_half_appended_gzip_member_fails_only_its_file(annotate):
    append("in/a.jsonl.gz", lines(0, 2))
    annotate()
    with Path("in/a.jsonl.gz").open("ab") as file:
        file.write(gzip.compress(lines(2, 4))[:12])
    append("in/b.jsonl", lines(4, 5))
    assert "a.jsonl.gz" in annotate(code=1).stderr
    assert ids() == [0, 1, 4]


def test_touching_renaming_copying_and_moving_repeat_nothing(annotate):
    append("in/a.jsonl", lines(0, 5))
    append("in/b.jsonl", lines(5, 9))
    annotate()
    before = snapshot()
    os.utime("in/a.jsonl", (1, 1))
    Path("in/b.jsonl").rename("in/c.jsonl")
    shutil.copy("in/a.jsonl", "in/d.jsonl")
    Path("in").rename("moved")
    Path("out").rename("results")
    summary = annotate("-o", "results", source="moved").json
    assert (summary["documents"], summary["removed"]) == (0, [])
    assert summary["copies"] == {"d.jsonl": "a.jsonl"}
    assert before.items() <= snapshot("results").items()


def test_twins_that_arrive_together_are_all_annotated(annotate):
    append("in/a.jsonl", lines(0, 2))
    append("in/b.jsonl", lines(0, 2))
    annotate()
    assert ids() == [0, 1, 0, 1]


def test_the_name_of_a_text_file_counts_as_content(annotate):
    append("in/a.txt", b"Anna")
    annotate()
    Path("in/a.txt").rename("in/b.txt")
    assert annotate().json["documents"] == 1
    append("in/a.txt", b"Anna")
    assert annotate().json["skipped"] == 2
    assert column("path") == ["a.txt", "b.txt"]


def test_log_rotation(annotate):
    append("in/app.jsonl", lines(0, 3))
    annotate()
    append("in/app.jsonl", lines(3, 5))
    Path("in/app.jsonl").rename("in/app.1.jsonl")
    append("in/app.jsonl", lines(5, 6))
    assert annotate().json["documents"] == 3
    assert ids() == list(range(6))


def test_removed_inputs_keep_their_rows_even_if_none_is_left(annotate):
    append("in/a.jsonl", lines(0, 3))
    annotate()
    Path("in/a.jsonl").unlink()
    result = annotate()
    assert result.json["removed"] == ["a.jsonl"]
    assert "a.jsonl" in result.stderr
    assert ids() == [0, 1, 2]
    assert is_complete()


def test_a_trial_is_not_the_finished_job(annotate_to, cli, out):
    append("in/a.jsonl", lines(0, 5))
    append("in/b.jsonl", lines(5, 9))
    assert not annotate_to("--limit", 3).json["complete"]
    status = cli("status", out, "--json").json
    assert (status["complete"], status["done"], status["remaining"]) == (False, 3, 2)
    assert not is_complete(out)
    assert annotate_to().json["documents"] == 6
    assert ids(out) == list(range(9))


def test_an_input_without_rows_gives_an_empty_table(annotate_to, out):
    append("in/a.jsonl", b"")
    annotate_to()
    assert shapes(out) == {(0, "entities")}
    append("in/a.jsonl", lines(0, 2))
    annotate_to()
    assert shapes(out) == {(2, "id", "text", "entities")}


def test_small_files_share_parts(annotate):
    for index in range(120):
        append(f"in/{index:03}.jsonl", lines(index, index + 1))
    annotate("--part-rows", 50)
    assert len(snapshot()) == 4
    Path("in/007.jsonl").write_bytes(lines(500, 501))
    assert annotate("--overwrite").json["documents"] == 1
    assert ids() == [500 if index == 7 else index for index in range(120)]


def test_a_backup_of_rows_that_are_still_new_repeats_none_of_them(annotate):
    append("in/app.jsonl", lines(0, 2))
    annotate()
    for number in (2, 3):
        append("in/app.jsonl", lines(number, number + 1))
        shutil.copy("in/app.jsonl", f"in/backup{number}.jsonl")
    assert annotate().json["documents"] == 2
    Path("in/app.jsonl").unlink()
    shutil.rmtree("out.batchner")
    assert annotate().json["documents"] == 0
    assert ids() == [0, 1, 2, 3]


def test_twins_stay_twins_when_a_run_ends_between_them(annotate):
    for name in "ab":
        append(f"in/{name}.jsonl", lines(0, 2))
    annotate()
    max(Path("out").glob("part-*")).unlink()
    annotate()
    assert ids() == [0, 1, 0, 1]


def test_a_renamed_file_is_known_at_its_new_path(annotate):
    append("in/a.jsonl", lines(0, 2))
    annotate()
    Path("in/a.jsonl").rename("in/b.jsonl")
    annotate()
    Path("in/b.jsonl").write_bytes(lines(2, 3))
    annotate(code=2)
    result = annotate("--overwrite")
    assert "Dropped: 2 rows of" in result.stderr
    assert (ids(), sum(result.json["dropped"].values())) == ([2], 2)


def test_a_text_file_stays_done_when_a_second_folder_lengthens_its_name(annotate):
    for day in ("mon", "tue"):
        append(f"{day}/a.txt", day.encode())
    annotate(source="mon")
    for has_stamp in (True, False):
        assert annotate("tue", source="mon").json["documents"] == has_stamp
        os.utime("mon/a.txt", (1, 1))


def test_a_file_stamped_within_the_second_is_read_only_after_it(annotate, monkeypatch):
    def write(content):
        Path("in/a.jsonl").write_bytes(content)
        os.utime("in/a.jsonl", (second, second))

    second = int(time.time()) + 60  # or the file's ctime would be the later
    Path("in").mkdir()
    write(lines(0, 1))
    monkeypatch.setattr(time, "sleep", lambda _: write(lines(1, 2)))
    annotate()
    assert ids() == [1]


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        (lambda table: table.delete("id = 0"), [1, 2, 2]),
        (lambda table: table.delete("id = 2"), [0, 1]),
        (lambda table: table.update({"id": "7"}, predicate="id = 1"), [0, 2, 2, 7]),
        (lambda table: table.optimize.compact(), [0, 1, 2, 2]),
    ],
    ids=["delete", "delete whole files", "update", "compact"],
)
def test_a_delta_table_never_has_a_row_doubled(annotate, change, rows):
    for added in ([0, 1], [2], [2]):
        new = pa.table({"id": added, "text": ["Lyon"] * len(added)})
        deltalake.write_deltalake("in", new, mode="append")
        assert annotate().json["documents"] == len(added)
    change(deltalake.DeltaTable("in"))
    for options in ([], ["--append"]):
        assert "--overwrite" in annotate(*options, code=2).stderr
        assert ids() == [0, 1, 2, 2]
    annotate("--overwrite")
    assert sorted(ids()) == rows
    assert annotate().json["documents"] == 0


def test_a_sample_is_seeded_and_gives_way_to_the_full_run(annotate_to, annotate, cli, out):
    append("in/a.jsonl", lines(0, 150) + b"bad\n" + lines(150, 399))
    options = ["--part-rows", 70, "--max-rejects", 1]
    summary = annotate_to("--sample", "5%", *options).json
    drawn = ids(out)
    assert (summary["documents"], len(set(drawn)), summary["complete"]) == (20, 20, False)
    assert len({id % 20 for id in drawn}) > 5
    assert column("text", out) == [f"Anna met {id} in Lyon." for id in drawn]
    annotate("-o", "again", "--sample", "5%", *options, "--part-rows", 400)
    assert ids("again") == drawn
    assert annotate_to("--sample", "5%", *options).json["documents"] == 0
    assert cli("status", out, "--json").json["remaining"] == 400
    assert annotate_to(*options).json["complete"]
    assert annotate_to("--sample", "5%", *options).json["documents"] == 0
    assert ids(out) == list(range(399))


@pytest.mark.parametrize("has_state", [True, False])
def test_files_of_one_size_and_time_are_told_apart_when_they_move(annotate, has_state):
    for number, name in enumerate(["in/app.jsonl.1", "in/app.jsonl"]):
        append(name, lines(number, number + 1))
        os.utime(name, (2**33, 2**33))  # later than their ctime
    annotate()
    if not has_state:
        shutil.rmtree("out.batchner")
    Path("in/app.jsonl.1").rename("in/app.jsonl.2")
    Path("in/app.jsonl").rename("in/app.jsonl.1")
    append("in/app.jsonl", lines(2, 3))
    annotate("--overwrite")
    assert sorted(ids()) == [0, 1, 2]


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize("has_state", [True, False])
def test_the_oldest_rotated_log_falls_off_and_keeps_its_rows(annotate, options, has_state):
    log, recent, oldest = (Path(f"in/app.jsonl{end}") for end in ("", ".1", ".2.gz"))
    append(recent, lines(0, 1))
    append(log, lines(1, 2))
    for night in range(2, 10, 2):
        annotate(*options)
        if not has_state:
            shutil.rmtree("out.batchner")
        append(log, lines(night, night + 1))
        oldest.write_bytes(gzip.compress(recent.read_bytes()))
        log.replace(recent)
        append(log, lines(night + 1, night + 2))
    assert annotate(*options).json["removed"] == []
    assert sorted(ids()) == list(range(10))


def test_a_copy_written_over_another_file_is_a_rewrite(annotate):
    append("in/a.jsonl", lines(0, 2))
    append("in/b.jsonl", lines(2, 3))
    annotate()
    shutil.copy("in/b.jsonl", "in/a.jsonl")
    assert "a.jsonl: It was rewritten" in annotate(code=2).stderr


def test_what_a_sample_left_out_of_a_removed_file_is_missing(annotate, cli):
    append("in/a.jsonl", lines(0, 10))
    annotate("--sample", "20%")
    Path("in/a.jsonl").unlink()
    assert "a.jsonl: The output lacks 8 of" in annotate(code=2).stderr
    assert annotate("--accept-missing").json["complete"]
    assert annotate().json["complete"]
    assert cli("status", "out", "--json").json["complete"]


@pytest.mark.parametrize("is_seen_moved", [True, False])
def test_a_delta_table_that_was_moved_has_no_row_doubled(annotate, is_seen_moved):
    for id in (0, 1):
        deltalake.write_deltalake("old", pa.table({"id": [id], "text": ["Lyon"]}), mode="append")
    annotate(source="old")
    Path("old").rename("in")
    if is_seen_moved:
        annotate()
    table = deltalake.DeltaTable("in")
    table.optimize.compact()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    for _ in range(2):
        assert "--overwrite" in annotate(code=2).stderr
        shutil.rmtree("out.batchner")
    annotate("--overwrite")
    assert sorted(ids()) == [0, 1]


def test_a_copy_of_a_delta_table_is_another_table(annotate):
    deltalake.write_deltalake("eu", pa.table({"id": [0], "text": ["Lyon"]}))
    shutil.copytree("eu", "us")
    for id, name in enumerate(["eu", "us"], 1):
        deltalake.write_deltalake(name, pa.table({"id": [id], "text": ["Lyon"]}), mode="append")
        annotate("--overwrite", source=name)
    assert sorted(ids()) == [0, 1, 2]


def test_a_partition_of_a_moved_delta_table_leaves_the_others_alone(annotate):
    rows = pa.table({"id": [0, 1], "day": ["mon", "tue"], "text": ["Lyon"] * 2})
    deltalake.write_deltalake("old", rows, partition_by="day")
    annotate(source="old")
    Path("old").rename("in")
    assert annotate("--overwrite", source="in/day=mon").json["dropped"] == {}
    assert sorted(ids()) == [0, 1]


def test_a_run_on_one_partition_drops_no_row_of_another(annotate):
    rows = pa.table({"id": [0, 1, 2, 3], "day": ["mon", "mon", "tue", "tue"], "text": ["Lyon"] * 4})
    deltalake.write_deltalake("in", rows, partition_by="day")
    annotate()
    deltalake.DeltaTable("in").delete("id = 0")
    assert annotate(source="in/day=tue").json["documents"] == 0
    deltalake.DeltaTable("in").delete("id = 2")
    annotate(source="in/day=tue", code=2)
    annotate("--overwrite", source="in/day=tue")
    assert sorted(ids()) == [0, 1, 3]
    annotate("--overwrite")
    assert sorted(ids()) == [1, 3]


@pytest.mark.parametrize(("word", "rows"), [("--overwrite", [0, 2]), ("--append", [0, 0, 1, 2])])
def test_a_dataset_that_is_saved_again_in_other_shards_needs_the_users_word(annotate, word, rows):
    import datasets

    def save(ids, shards):
        dataset = datasets.Dataset.from_dict({"id": ids, "text": ["Lyon"] * len(ids)})
        dataset.save_to_disk("in", num_shards=shards)

    save([0, 1], 1)
    annotate()
    save([0, 2], 2)
    assert "--overwrite" in annotate(code=2).stderr
    annotate(word)
    assert sorted(ids()) == rows


def test_an_empty_log_pushes_the_oldest_one_off(annotate):
    append("in/app.jsonl.2", lines(0, 1))
    append("in/app.jsonl.1", b"")
    annotate()
    Path("in/app.jsonl.1").replace("in/app.jsonl.2")
    append("in/app.jsonl", lines(1, 2))
    assert annotate("--overwrite").json["dropped"] == {}
    assert sorted(ids()) == [0, 1]


def test_a_last_row_that_has_grown_is_reported_as_dropped(annotate):
    append("in/a.csv", b"id,text\n1,Anna\n2,Ly")
    annotate()
    append("in/a.csv", b"on\n")
    assert list(annotate().json["dropped"].values()) == [1]
    assert column("text") == ["Anna", "Lyon"]


def test_a_delta_table_that_was_annotated_as_plain_files_may_move(annotate):
    deltalake.write_deltalake("in", pa.table({"id": [0], "text": ["Lyon"]}))
    shutil.copytree("in", "plain", ignore=shutil.ignore_patterns("_delta_log"))
    annotate(source="plain")
    assert annotate().json["documents"] == 0
    deltalake.write_deltalake("in", pa.table({"id": [0], "text": ["Lyon"]}), mode="append")
    annotate()
    assert ids() == [0, 0]


def test_a_rename_frees_the_old_path_even_without_the_state_folder(annotate_to, out):
    append("in/a.jsonl", lines(0, 2))
    annotate_to()
    Path("in/a.jsonl").rename("in/b.jsonl")
    annotate_to()
    shutil.rmtree(f"{out}.batchner")
    Path("in/b.jsonl").unlink()
    append("in/a.jsonl", lines(2, 3))
    annotate_to("--overwrite")
    assert ids(out) == [0, 1, 2]


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("stop_of_b", [3, 4])
def test_twins_that_gain_the_same_rows_each_get_them(annotate, is_rotated, stop_of_b):
    for name in "ab":
        append(f"in/{name}.jsonl", lines(0, 2)[:-9])
    annotate("--max-rejects", 2)
    for name, stop in [("a", 3), ("b", stop_of_b)]:
        Path(f"in/{name}.jsonl").write_bytes(lines(0, stop))
        if is_rotated:
            Path(f"in/{name}.jsonl").rename(f"in/{name}.jsonl.1")
    shutil.copy(max(Path("in").iterdir()), "in/copy.jsonl")
    annotate()
    assert ids() == [*range(3), *range(stop_of_b)]
    assert annotate().json["documents"] == 0


def test_a_file_moved_over_another_is_a_rewrite_unless_it_is_a_rotation(annotate):
    append("in/a.jsonl", lines(0, 2))
    append("in/corrected.jsonl", lines(2, 3))
    annotate()
    Path("in/corrected.jsonl").replace("in/a.jsonl")
    assert "a.jsonl: It was rewritten" in annotate(code=2).stderr
    assert "a.jsonl: It was rewritten" in annotate(code=2).stderr
    annotate("--overwrite")
    assert ids() == [2]


def test_the_oldest_log_keeps_its_rows_before_a_new_one_is_begun(annotate):
    append("in/app.jsonl.1", lines(0, 1))
    append("in/app.jsonl", lines(1, 2))
    annotate()
    Path("in/app.jsonl").replace("in/app.jsonl.1")
    assert annotate("--overwrite").json["dropped"] == {}
    assert sorted(ids()) == [0, 1]


def test_a_rewrite_is_noticed_though_size_and_time_are_set_back(annotate):
    Path("in").mkdir()
    for number, code in [(0, 0), (1, 2)]:
        Path("in/a.jsonl").write_bytes(lines(number, number + 1))
        os.utime("in/a.jsonl", (1, 1))
        annotate(code=code)


@pytest.mark.parametrize("name", ["annotate", "redact"])
def test_a_changed_copy_of_a_delta_table_leaves_the_rows_of_the_original(cli, command, name):
    def run(source, *options):
        assert cli(name, *command("--keep-columns", "id", *options, source=source)[1:]).code == 0

    deltalake.write_deltalake("jan", pa.table({"id": [0], "text": ["Lyon"]}))
    shutil.copytree("jan", "feb")
    deltalake.write_deltalake("feb", pa.table({"id": [1], "text": ["Lyon"]}), mode="overwrite")
    run("jan")
    run("feb", "--overwrite")
    assert ids() == [0, 1]


@pytest.mark.parametrize(("kept", "rows"), [("id", [0]), ("id,day", [0, 0])])
def test_a_partition_folder_counts_only_where_it_is_a_column(annotate, kept, rows):
    append("in/day=mon/a.jsonl", lines(0, 1))
    annotate("--keep-columns", kept)
    Path("in/day=mon").rename("in/day=tue")
    annotate("--keep-columns", kept)
    assert ids() == rows


def test_a_compressed_document_and_a_rotated_mailbox_repeat_nothing(annotate):
    mail = b"From ada@example.org Mon Jan  7 09:00:00 2030\nFrom: ada@example.org\n\nLyon\n\n"
    append("in/box.mbox", mail)
    append("in/a.txt", b"Lyon")
    assert annotate().json["documents"] == 2
    for old, new in [("in/box.mbox", "in/box.mbox.1.gz"), ("in/a.txt", "in/a.txt.gz")]:
        append(new, Path(old).read_bytes())
        Path(old).unlink()
    assert annotate().json["documents"] == 0


@pytest.mark.parametrize("name", ["annotate", "redact"])
def test_the_rest_of_a_folder_is_no_concern_of_a_run_on_one_file(cli, command, name):
    append("in/a.jsonl", lines(0, 1))
    append("in/b.jsonl", lines(1, 2))
    append("in/caf\udce9.doc", b"")
    for source in ("in/a.jsonl", "in/b.jsonl"):
        summary = cli(name, *command("--json", source=source)[1:]).json
        assert (summary["documents"], summary["removed"]) == (1, [])
