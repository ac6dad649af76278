import json
import math
from random import Random

import pyarrow as pa
import pytest

from batchner.corpus import json_reader
from batchner.corpus.discover import find_inputs
from batchner.corpus.json_records import read_json_records
from batchner.corpus.read import survey
from batchner.corpus.records import ReadOptions
from batchner.errors import BatchnerError, UsageError
from tests.corpus.random_records import random_records
from tests.corpus.reading import as_json, jsonl, read, without_nulls, write

LAYOUTS = {
    "lines.jsonl": jsonl,
    "lines.ndjson.gz": lambda rows: "\ufeff" + jsonl(rows).replace("\n", "\r\n\r\n").rstrip(),
    "old-mac.jsonl": lambda rows: jsonl(rows).replace("\n", "\r"),
    "raw.json.zst": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    "array.json": lambda rows: json.dumps(rows, ensure_ascii=False),
    "array.jsonl": lambda rows: json.dumps(rows, indent=2),
    "indented.json": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_records_come_back_as_written(tmp_path, small_blocks, name):
    for seed in range(25):
        random = Random(f"{name}{seed}")
        records = random_records(random, random.randrange(1, 80))
        result = read(write(tmp_path / name, LAYOUTS[name](records)), step=random.randrange(1, 40))
        assert as_json(result.table) == without_nulls(records), seed
        assert result.texts == [record["text"] for record in records], seed


def test_damaged_lines_are_rejected_exactly_where_the_standard_library_fails(
    tmp_path, small_blocks
):
    for seed in range(60):
        random = Random(seed)
        lines = [b'{"text": "whole"}']
        for index in range(60):
            line = bytearray(b'{"text": "caf\\u00e9", "n": [%d, 1.5, {"k": true}]}' % index)
            if random.random() < 0.2:
                line[random.randrange(8, len(line))] = random.choice(b'{}[]",:\\ 0e\xff\x01')
            lines.append(bytes(line))
        good, bad = [], []
        for number, line in enumerate(lines, 1):
            try:
                good.append(json.loads(line))
            except ValueError:
                bad.append((number - 1, number, line))
        result = read(write(tmp_path / "a.jsonl", b"\n".join(lines)), step=7)
        assert as_json(result.table) == without_nulls(good), seed
        assert [(reject.row, reject.line, reject.raw) for reject in result.rejects] == bad, seed


def test_each_kind_of_bad_line_has_its_reason(tmp_path):
    lines = [
        b"[INFO] export started",
        b'{"text": "half \\udc00 of Lyon", "score": NaN}',
        b"  ",
        b'{"text": "Malm\xf6"}',
        b'"Lyon"',
        b'{"text": 7}',
        b'{"text": "a"} {"text": "b"}',
        b'{"text": "deep", "v": ' + b"[" * 32 + b"]" * 32 + b"}",
        b'{"text": "deeper", "v": ' + b"[" * 9000 + b"]" * 9000 + b"}",
        b'\xef\xbb\xbf{"text": "joined with cat"}',
    ]
    result = read(write(tmp_path / "a.jsonl", b"\n".join(lines)))
    assert result.texts == ["half \ufffd of Lyon", "joined with cat"]
    assert result.table["text"].to_pylist() == result.texts
    assert result.repaired == 1
    assert math.isnan(result.table["score"][0].as_py())
    reasons = {1: "valid", 4: "--encoding", 5: "object", 6: "string", 7: "Extra", 8: "32", 9: "32"}
    assert [reject.line for reject in result.rejects] == list(reasons)
    for reject in result.rejects:
        assert reasons[reject.line] in reject.reason
        assert reject.raw == lines[reject.line - 1]


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ([2**60 + 1, None], pa.int64(), None),
        ([2**63 + 1, 1], pa.uint64(), None),
        ([2**63 + 1, -1], pa.decimal128(38, 0), None),
        ([1, 0.5], pa.float64(), None),
        (["2031-01-02T03:04:05+01:00", "0042"], pa.string(), None),
        ([[], [3]], pa.list_(pa.int64()), None),
        ([2**60 + 1, 0.5], pa.string(), ["1152921504606846977", "0.5"]),
        ([10**40, None], pa.string(), [str(10**40), None]),
        ([3, "3", [math.inf]], pa.string(), ["3", '"3"', "[Infinity]"]),
        ([{}, {}], pa.string(), ["{}", "{}"]),
    ],
)
def test_a_late_value_is_never_retyped(tmp_path, values, kind, stored):
    records = [{"text": "a"}] * 100 + [{"text": "b", "v": value} for value in values]
    column = read(write(tmp_path / "a.jsonl", jsonl(records))).table["v"]
    assert column.type == kind
    assert column.to_pylist()[100:] == (stored or values)


def test_an_object_used_as_a_mapping_is_json_text(tmp_path, small_blocks):
    records = [{"text": "a", "counts": {f"word{index}": 1}} for index in range(300)]
    table = read(write(tmp_path / "a.jsonl", jsonl(records))).table
    assert table["counts"][299].as_py() == '{"word299":1}'


def test_a_line_longer_than_several_blocks_is_whole(tmp_path):
    texts = ["short", "Lyon " * 700_000 + "end", "short"]
    assert read(write(tmp_path / "a.jsonl", jsonl([{"text": t} for t in texts]))).texts == texts


@pytest.mark.parametrize("keep", [None, ("id",), ("Page",), ()])
@pytest.mark.parametrize("ending", ["", '{"page": "flat"}\n'])
def test_nested_text_is_read_whether_kept_or_not(tmp_path, keep, ending):
    records = [{"id": 1, "page": {"body": "Lyon", "n": 2}}, {"id": 2, "page": None}, {"id": 3}]
    path = write(tmp_path / "a.jsonl", jsonl(records) + ending)
    result = read(path, step=2, text_columns=("page.body",), keep_columns=keep)
    assert result.texts == ["Lyon", None, None]
    assert len(result.rejects) == bool(ending)
    assert result.table.column_names == [name.lower() for name in keep or ()] or keep is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"body": "a", "meta": {"url": "b"}}', "'body', 'meta.url'.*--text-column"),
        ('{"text": ["a"]}', "not strings: it holds list"),
        ('{"text": "a"}\n{"Text": "b"}', "'text' or 'Text'"),
        ('{"text": "a"}'.encode("utf-16"), "--encoding"),
        ('[{"text": "a"},\n{"text": b},\n{"text": "a long way from the end"}]', "Line 2"),
        ('[{"text": "a"}], [{"text": "b"}]', "closing bracket"),
        ('[{"text": "a"},\n{"text": "a 3" pipe"}]', "Line 2"),
        ('[{"text": "a"},\n{"text": "C:\\"}\n]\n', "Line 2"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=rf"a\.json: .*{message}"):
        read(write(tmp_path / "a.json", content))


def test_an_array_cut_anywhere_is_worth_a_retry(tmp_path):
    whole = json.dumps([{"text": "café", "v": [1.5e30, True, None]}] * 2)
    for length in range(1, len(whole)):
        with pytest.raises(BatchnerError, match="cut short") as caught:
            read(write(tmp_path / "a.json", whole[:length]))
        assert caught.value.exit_code == 1


def test_records_can_be_read_with_their_lines_and_no_text_column(tmp_path):
    path = write(tmp_path / "a.json", '\n[\n{"tokens":\n []},\n\n 5]')
    records = read_json_records(find_inputs([str(path)]).files[0])
    assert [(record.line, record.value, record.problem) for record in records] == [
        (3, {"tokens": []}, None),
        (6, {}, "Not a JSON object."),
    ]


def test_text_under_two_spellings_never_becomes_nulls(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl([{"text": "a"}] * 50 + [{"Text": "b"}]))
    with pytest.raises(UsageError, match="line 51 has no 'text'"):
        read(path, text_columns=("text",))


def test_a_file_of_bad_lines_alone_is_all_rejects(tmp_path):
    result = read(write(tmp_path / "a.jsonl", "no\nnot this either\n"))
    assert (result.texts, [reject.line for reject in result.rejects]) == ([], [1, 2])


def test_keys_that_few_records_have_make_small_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(json_reader, "_MOST_CELLS_IN_A_BLOCK", 100_000)
    records = [{"text": "a", f"key{index % 600}": index} for index in range(1000)]
    path = write(tmp_path / "a.jsonl", jsonl(records).replace("\n", "\n \n") + "bad")
    found = survey(find_inputs([str(path)]).files[0], ReadOptions())
    assert max(block.size for block in found.blocks) <= 100_000
    assert sum(block.size for block in found.blocks) > 600_000
    result = read(path)
    assert as_json(result.table) == records
    assert [(reject.row, reject.line) for reject in result.rejects] == [(1000, 2001)]
