import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.job.files import append, ids, is_complete, lines, shapes

WITH_MODEL = False


@pytest.fixture(autouse=True)
def three_parts(in_empty_folder):
    append("in/a.jsonl", lines(0, 12))


def parts():
    return sorted(Path("out").glob("part-*"))


def flip_a_bit(path, row_group=0):
    chunk = pq.read_metadata(path).row_group(row_group).column(0)
    data = bytearray(path.read_bytes())
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)


def test_verify_names_every_damaged_part(annotate, cli):
    annotate()
    assert cli("status", "out", "--verify").code == 0
    first, second, third = parts()
    flip_a_bit(first)
    assert cli("status", "out").code == 0
    third.write_bytes(third.read_bytes()[:-20])
    result = cli("status", "out", "--verify")
    assert result.code == 2
    assert [part.name in result.stderr for part in (first, second, third)] == [True, False, True]
    first.unlink()
    third.unlink()
    assert annotate().json["documents"] == 8
    assert ids() == list(range(12))


def test_a_damaged_part_is_named_by_the_run_that_meets_it(annotate):
    annotate()
    flip_a_bit(parts()[1])
    append("in/b.jsonl", lines(12, 13, late=1))
    assert f"{parts()[1].name} is damaged" in annotate(code=2).stderr
    assert not is_complete()


def test_a_run_that_finds_a_part_cut_short_withdraws_success(annotate):
    annotate()
    parts()[1].write_bytes(parts()[1].read_bytes()[:-20])
    assert f"{parts()[1].name} is damaged" in annotate(code=2).stderr
    assert not is_complete()


def test_a_damaged_single_file_is_named_and_left_alone(annotate, cli):
    annotate("-o", "out.parquet")
    flip_a_bit(Path("out.parquet"), row_group=1)
    before = Path("out.parquet").read_bytes()
    assert "damaged in row group 1" in cli("status", "out.parquet", "--verify").stderr
    append("in/a.jsonl", lines(12, 13))
    assert "out.parquet is damaged" in annotate("-o", "out.parquet", code=2).stderr
    assert Path("out.parquet").read_bytes() == before


@pytest.mark.parametrize(("lost", "has_state"), [(slice(1, 2), False), (slice(0, 3), True)])
def test_lost_rows_keep_success_away_until_they_are_given_up(annotate, cli, lost, has_state):
    annotate()
    missing = 4 * len(parts()[lost])
    for path in [*parts()[lost], Path("in/a.jsonl")]:
        path.unlink()
    if not has_state:
        shutil.rmtree("out.batchner")
    status = cli("status", "out", "--json").json
    assert (status["complete"], status["remaining"]) == (False, missing)
    append("in/b.jsonl", lines(20, 21))
    for options in ([], ["--overwrite"]):
        assert f"a.jsonl: The output lacks {missing} of" in annotate(*options, code=2).stderr
        assert not is_complete()
    assert annotate("--accept-missing").json["complete"]
    shutil.rmtree("out.batchner")
    assert annotate().json["complete"]
    assert shapes() == {(13 - missing, "id", "text", "entities")}


def test_the_lost_part_of_an_earlier_version_is_made_again(annotate):
    for start in (12, 14):
        annotate("--part-rows", 20)
        append("in/a.jsonl", lines(start, start + 2))
    annotate()
    parts()[1].unlink()
    shutil.rmtree("out.batchner")
    assert annotate().json["documents"] == 2
    assert annotate().json["documents"] == 0
    assert ids() == list(range(16))


def test_a_deleted_output_begins_afresh_beside_its_old_state(annotate):
    annotate()
    shutil.rmtree("out")
    Path("in/a.jsonl").write_bytes(lines(20, 21))
    assert annotate().json["complete"]
    assert ids() == [20]


@pytest.mark.parametrize("name", ["result.csv", "result.JSONL", "result.jsonl.gz", "result.xlsx"])
def test_a_new_output_is_not_named_like_another_format(annotate, name):
    assert "batchner export" in annotate("-o", name, code=2).stderr
    assert not Path(name).exists()
    annotate()
    Path("out").rename(name)
    assert annotate("-o", name).json["skipped"] == 12
