"""What holds for every format."""

import gzip
import json
import lzma
import subprocess
import sys
import time
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from batchner.corpus import input_file
from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import InputFile, zstd
from batchner.corpus.read import RowReader, survey, whole_records
from batchner.corpus.records import ReadOptions
from batchner.errors import BatchnerError, UsageError
from tests.corpus.reading import jsonl, read, write

TABLES = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.json", "a.csv", "a.csv.bz2", "a.parquet"]
TEXTS = [f"Row {index} is from Malmö." for index in range(300)]


def save(path, texts, encoding="utf-8"):
    records = [{"text": text} for text in texts]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=120)
        return path
    content = {
        ".jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
        ".json": json.dumps(records, ensure_ascii=False),
        ".csv": "\n".join(["text", *texts, ""]),
        ".txt": "\n".join(texts),
    }[path.suffixes[0]]
    return write(path, content.encode(encoding))


def reader_for(path):
    [file] = find_inputs([str(path)]).files
    found = survey(file, ReadOptions())
    return RowReader(file, found, found.schema, ReadOptions())


def texts_between(reader, start, stop):
    return [text for chunk in reader.read(start, stop) for text in chunk.texts.to_pylist()]


@pytest.mark.parametrize("name", TABLES)
def test_ranges_can_be_read_in_any_order(tmp_path, small_blocks, name):
    random = Random(0)
    with reader_for(save(tmp_path / name, TEXTS)) as reader:
        for _ in range(30):
            start = random.randrange(300)
            stop = start + random.randrange(40)
            assert texts_between(reader, start, stop) == TEXTS[start:stop]


@pytest.mark.parametrize("name", TABLES)
def test_rising_ranges_open_the_file_once(tmp_path, small_blocks, monkeypatch, name):
    opened, open_raw = [], InputFile.open_raw
    with reader_for(save(tmp_path / name, TEXTS)) as reader:
        monkeypatch.setattr(InputFile, "open_raw", lambda f: opened.append(f) or open_raw(f))
        for start in range(5, 300, 50):
            assert texts_between(reader, start, start + 20) == TEXTS[start : start + 20]
    assert len(opened) == 1


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv"])
def test_rows_appended_after_the_survey_are_left_alone(tmp_path, name):
    with reader_for(save(tmp_path / name, TEXTS[:100])) as reader:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes() * 2)
        assert texts_between(reader, 0, 300) == TEXTS[:100]


@pytest.mark.parametrize("name", TABLES)
def test_a_file_that_shrinks_after_the_survey_is_noticed(tmp_path, name):
    with reader_for(save(tmp_path / name, TEXTS)) as reader:
        save(tmp_path / name, TEXTS[:100])
        with pytest.raises(BatchnerError, match=f"{name}: The file changed"):
            texts_between(reader, 0, 300)


@pytest.mark.parametrize(
    "name", ["a.jsonl.gz", "a.jsonl.zst", "a.csv.bz2", "a.txt.gz", "a.parquet"]
)
def test_a_truncated_file_is_worth_a_retry(tmp_path, name):
    path = save(tmp_path / name, TEXTS)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(BatchnerError, match=f"{name}: Unreadable or cut short") as caught:
        reader_for(path)
    assert caught.value.exit_code == 1


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst"])
def test_joined_archives_are_read_to_the_end(tmp_path, name):
    path = save(tmp_path / name, TEXTS)
    path.write_bytes(path.read_bytes() * 2)
    assert read(path).texts == TEXTS * 2


@pytest.mark.parametrize("name", TABLES)
def test_an_empty_file_has_no_rows(tmp_path, name):
    (tmp_path / name).touch()
    assert read(tmp_path).texts == []


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv.gz", "a.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_named(tmp_path, small_blocks, name, encoding):
    result = read(save(tmp_path / name, TEXTS, encoding), step=70, encoding=encoding)
    assert "\n".join(result.texts) == "\n".join(TEXTS)


@pytest.mark.parametrize(("name", "line"), [("a.csv", 3), ("a.txt", 2)])
def test_bytes_that_are_not_utf8_fail_a_file_without_separate_records(tmp_path, name, line):
    with pytest.raises(UsageError, match=f"{name}: Line {line} .*--encoding"):
        reader_for(save(tmp_path / name, ["Lyon", "Malmö"], "cp1252"))


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.txt"])
def test_a_document_past_the_limit_is_refused(tmp_path, small_limit, name):
    assert "b" * 900 in read(save(tmp_path / name, ["b" * 900])).texts
    with pytest.raises(UsageError, match="limit of 64 MiB"):
        read(save(tmp_path / name, ["a", "b" * 1100]))


def test_a_jsonl_record_past_the_limit_is_one_reject(tmp_path):
    long = jsonl([{"text": "b" * (65 << 20)}])
    found = read(write(tmp_path / "a.jsonl", jsonl([{"text": "a"}] * 40) + long + '{"text": "c"}'))
    assert found.texts == ["a"] * 40 + ["c"]
    assert [(r.line, r.raw == long[:-1].encode()) for r in found.rejects] == [(41, True)]
    assert "limit of 64 MiB" in found.rejects[0].reason


def test_a_text_file_is_one_row_as_stored(tmp_path):
    write(tmp_path / "news" / "a.TXT", "\ufeffLyon\r\nNice\n")
    write(tmp_path / "news" / "b.txt", "")
    assert read(tmp_path).table.to_pylist() == [
        {"path": "news/a.TXT", "text": "Lyon\r\nNice\n"},
        {"path": "news/b.txt", "text": ""},
    ]


def test_partition_folders_become_columns(tmp_path):
    write(tmp_path / "day=01" / "city=S%C3%A8te" / "a.jsonl", jsonl([{"text": "a"}]))
    write(tmp_path / "day=02" / "city=__HIVE_DEFAULT_PARTITION__" / "a.csv", "text,day\nb,own\n")
    assert read(tmp_path).table.to_pylist() == [
        {"text": "a", "day": "01", "city": "Sète"},
        {"text": "b", "day": "own", "city": None},
    ]
    assert read(tmp_path, keep_columns=("city",)).table.to_pydict() == {"city": ["Sète", None]}


def test_surveying_loads_no_heavy_library(tmp_path):
    for name in [*TABLES, "a.txt"]:
        save(tmp_path / name, TEXTS)
    script = """
import sys
from batchner.corpus import discover, read, records, schema
files = discover.find_inputs(sys.argv[1:]).files
surveys = [read.survey(file, records.ReadOptions()) for file in files]
schema.settle(None, [found.schema for found in surveys])
print(*{"pandas", "polars", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b""


GROWING = {
    "a.jsonl": '{"text": "é"}\r\n\n{"text": "b"}\n{"text": "c"}\n',
    "a.json": '{\n "text": "é"\n}\n{\n "text": "b"\n}\n{\n "text": "c"\n}\n',
    "a.csv": 'id,text\r\n1,é\r\n\r\n"2\n,\n",b\n3,"c"\n',
}


@pytest.mark.parametrize("name", GROWING)
def test_a_record_that_was_half_written_at_the_listing_is_left_out(tmp_path, name):
    [whole] = find_inputs([str(write(tmp_path / name, GROWING[name]))]).files
    options, counts = ReadOptions(), []
    for size in range(whole.size + 1):
        listed = replace(whole, size=size)
        found = survey(listed, options)
        with RowReader(listed, found, found.schema, options) as reader:
            assert texts_between(reader, 0, 3) == ["é", "b", "c"][: found.rows], size
        done = whole_records(whole, survey(whole, options), options, size)
        assert found.rows <= done <= found.rows + 1, size
        counts.append(done)
    assert counts == sorted(counts)
    assert (counts[0], counts[-3], counts[-2]) == (0, 2, 3)


def test_a_writer_that_is_in_the_middle_of_a_line_gets_a_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(input_file, "_WRITERS_PAUSE_SECONDS", 60)
    path = write(tmp_path / "a.jsonl", '{"text": "a"}\n{"te')
    [file] = find_inputs([str(path)]).files
    monkeypatch.setattr(time, "sleep", lambda _: write(path, jsonl([{"text": "a"}] * 2)))
    assert survey(file, ReadOptions()).rows == 1


def test_whole_records_are_counted_in_the_encoding_of_the_file(tmp_path, small_blocks):
    [file] = find_inputs([str(save(tmp_path / "a.csv.gz", TEXTS, "utf-16"))]).files
    options = ReadOptions(encoding="utf-16")
    size = len("\n".join(["text", *TEXTS[:200]]).encode("utf-16"))
    counts = [whole_records(file, survey(file, options), options, size - cut) for cut in (0, 1)]
    assert counts == [200, 199]


def test_a_zstd_file_may_have_the_longest_window(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    content = compressor.compress(jsonl([{"text": "Lyon"}]).encode()) + compressor.flush()
    (tmp_path / "a.jsonl.zst").write_bytes(content)
    with pytest.raises(zstd.ZstdError, match="memory"):
        zstd.decompress(content)
    assert read(tmp_path).texts == ["Lyon"]


def test_rotated_logs_are_read_as_what_they_are(tmp_path):
    line = jsonl([{"text": "a"}]).encode()
    plain = ["app.jsonl.1", "app.jsonl-20300102", "app.jsonl.2030-01-02_13-00", "1.jsonl"]
    packed = ["app.jsonl.2.gz", "app.jsonl-2030010213.gz", "app.jsonl.gz.3"]
    for name in plain + packed:
        (tmp_path / name).write_bytes(gzip.compress(line) if name in packed else line)
    (tmp_path / "app.jsonl.4.xz").write_bytes(lzma.compress(line))
    for name in ["app.log.1", "app.jsonl.bak", "app.jsonl.1.tmp", "jsonl.1"]:
        (tmp_path / name).write_bytes(line)
    assert len(read(tmp_path).texts) == 8


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("keeps_texts", [False, True])
def test_what_is_not_kept_is_null_where_earlier_rows_have_it(tmp_path, name, keeps_texts):
    rows = [{"id": 1, "text": "Lyon", "page": {"body": "Nice", "author": "Ann"}}]
    path = write(tmp_path / "day=01" / name, jsonl(rows))
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    [file] = find_inputs([str(tmp_path)]).files
    everything = ReadOptions(("text", "page.body"), keeps_texts=keeps_texts)
    earlier, options = survey(file, everything).schema, replace(everything, keep_columns=("id",))
    with RowReader(file, survey(file, options), earlier, options) as reader:
        [chunk] = reader.read(0, 1)
    expected = {"id": 1, "text": None, "page": None, "day": None}
    if keeps_texts:  # the texts are there to be replaced
        expected |= {"text": "Lyon", "page": {"body": "Nice", "author": None}}
    assert chunk.table.to_pylist() == [expected]
    assert chunk.texts.to_pylist() == ["Lyon", "Nice"]
