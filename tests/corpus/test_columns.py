"""Several text columns, and texts in lists."""

import json
from random import Random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from batchner.corpus.column_paths import (
    absent_columns,
    added_fields,
    find_text_paths,
    leaves,
    name_of,
    named_text_columns,
)
from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import ReadOptions
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import conform, settle
from batchner.errors import UsageError
from tests.corpus.random_records import random_records
from tests.corpus.reading import jsonl, read, without_nulls, write

COLUMNS = ("title", "chat[].content", "pages[].lines[]")


def random_rows(random, count):
    def maybe(value):
        return None if random.random() < 0.2 else value

    def text():
        return maybe(f"secret {random.random()}")

    def some(make):
        return maybe([make() for _ in range(random.randrange(4))])

    return [
        {
            "id": index,
            "title": text(),
            "chat": some(lambda: maybe({"role": "user", "content": text()})),
            "pages": some(lambda: maybe({"lines": some(text)})),
        }
        for index in range(count)
    ]


def texts_of(row):
    yield row["title"]
    for message in row["chat"] or []:
        yield message and message["content"]
    for page in row["pages"] or []:
        yield from (page and page["lines"]) or []


def as_table(rows, list_of=pa.list_, string=pa.string()):  # noqa: B008
    chat = list_of(pa.struct({"role": string, "content": string}))
    pages = list_of(pa.struct({"lines": list_of(string)}))
    schema = pa.schema({"id": pa.int64(), "title": string, "chat": chat, "pages": pages})
    return pa.Table.from_pylist(rows, schema)


SAVERS = {
    "a.jsonl": lambda rows, path: write(path, jsonl(rows)),
    "a.json": lambda rows, path: write(path, json.dumps(rows)),
    "a.parquet": lambda rows, path: pq.write_table(as_table(rows), path, row_group_size=17),
    "large.parquet": lambda rows, path: pq.write_table(as_table(rows, pa.large_list), path),
    "a.arrow": lambda rows, path: pyarrow.feather.write_feather(
        as_table(rows, pa.large_list, pa.string_view()), path, chunksize=9
    ),
}


@pytest.mark.parametrize("list_of", [pa.list_, pa.large_list, pa.list_view])
def test_texts_are_flattened_row_by_row_and_results_take_their_shape(list_of):
    for seed in range(20):
        rows = random_rows(Random(seed), 12)
        table = pa.concat_tables([as_table(rows[:5], list_of), as_table(rows[5:], list_of)])
        rows, table = rows[2:11], table.slice(2, 9)
        texts = RowTexts.of(table, find_text_paths(table.schema, COLUMNS))
        found = zip(texts.rows, texts.flat.to_pylist(), strict=True)
        assert list(found) == [(n, text) for n, row in enumerate(rows) for text in texts_of(row)]

        nested = texts.nest(texts.flat)
        fields = added_fields(COLUMNS, "entities", pa.large_string())
        assert [column.type for column in nested] == [field.type for field in fields]
        assert tuple(nested) == texts.columns

        upper = texts.replaced_in(table, pc.utf8_upper(texts.flat))
        assert upper.to_pylist() == json.loads(json.dumps(rows).replace("secret", "SECRET"))


def test_added_columns_are_named_after_their_texts_if_there_are_several():
    def names(*columns):
        return [field.name for field in added_fields(columns, "entities", pa.null())]

    assert names() == names("title") == names("chat[].content") == ["entities"]
    assert names("title", "chat[].content") == ["title_entities", "chat_content_entities"]
    assert names("a.b", "A_b") == ["a_b_entities", "A_b_2_entities"]
    with pytest.raises(UsageError, match="occurs twice"):
        ReadOptions(("a.b", "a.b"))


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("keep", [None, ("id",)])
def test_every_format_with_lists_gives_their_texts(tmp_path, small_blocks, name, keep):
    rows = random_rows(Random(name), 60)
    SAVERS[name](rows, tmp_path / name)
    result = read(tmp_path, step=7, text_columns=COLUMNS, keep_columns=keep)
    assert result.texts == [text for row in rows for text in texts_of(row)]
    assert result.table.to_pylist() == (rows if keep is None else [{"id": n} for n in range(60)])


@pytest.mark.parametrize("name", SAVERS)
def test_for_redaction_a_column_that_is_not_kept_is_cut_down_to_its_texts(tmp_path, name):
    rows = [{"id": 1, "title": "a", "chat": [{"role": "Tilda", "content": "b"}], "pages": None}]
    SAVERS[name](rows, tmp_path / name)
    options = {"text_columns": COLUMNS[1:], "keeps_texts": True}
    assert read(tmp_path, keep_columns=("id",), **options).table.to_pylist() == [
        {"id": 1, "chat": [{"content": "b"}], "pages": None}
    ]
    assert read(tmp_path, keep_columns=("chat",), **options).table["chat"].to_pylist() == [
        rows[0]["chat"]
    ]


def test_a_file_whose_lists_are_all_empty_has_no_texts(tmp_path):
    write(tmp_path / "a.jsonl", jsonl([{"chat": []}, {"chat": None}]))
    write(tmp_path / "b.jsonl", jsonl([{"chat": None}]))
    write(tmp_path / "c.jsonl", jsonl([{"Chat": [{"content": "Lyon"}]}]))
    assert read(tmp_path, text_columns=("chat[].content",)).texts == ["Lyon"]


def test_a_row_with_one_bad_text_is_one_reject(tmp_path):
    chats = [[{"content": "a"}], [{"content": "b"}, {"content": [1]}], {"content": "c"}, ["d"]]
    write(tmp_path / "a.jsonl", jsonl([{"title": "t", "chat": chat} for chat in chats]))
    table = pa.table({"title": ["u", "v"], "chat": [[{"content": b"\xf6"}], [{"content": b"e"}]]})
    pq.write_table(table, tmp_path / "b.parquet")
    result = read(tmp_path, text_columns=COLUMNS[:2], keep_columns=("title",))
    assert result.texts == ["t", "a", "v", "e"]
    assert [reject.line for reject in result.rejects] == [2, 3, 4, 1]


def test_a_list_that_is_named_without_brackets_is_explained(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl([{"chat": [{"content": "a"}]}]))
    with pytest.raises(UsageError, match=r"a\[\]\.b in a list"):
        read(path, text_columns=("chat",))
    with pytest.raises(UsageError, match=r"the columns are 'chat\[\]\.content'"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("no-header.csv", "1,Tilda\n2,Oslo\n"),
        ("keys.jsonl", '{"Tilda": 1}'),
        ("syntax.json", '[{"text": Tilda}, {"text": "a long way from the end"}]'),
        ("bytes.csv", b"text\nTilda\xf6\n"),
        ("damaged.arrow", "Tilda"),
    ],
)
def test_no_sealed_message_quotes_the_file(tmp_path, name, content):
    with pytest.raises(Exception, match=name) as caught:
        read(write(tmp_path / name, content))
    assert name in caught.value.sealed
    assert "Tilda" not in caught.value.sealed


def test_no_reason_for_a_reject_quotes_its_record(tmp_path):
    write(tmp_path / "a.jsonl", '{"text": "a"}\n{"text": Tilda}\n{"text": {"Tilda": 1}}\n')
    write(tmp_path / "b.csv", 'text\nTilda,Tilda\n"Tilda"Tilda\n')
    pq.write_table(pa.table({"text": [b"Tilda\xf6"]}), tmp_path / "c.parquet")
    rejects = read(tmp_path, keep_columns=()).rejects
    assert len(rejects) == 5
    assert all(b"Tilda" in each.raw and "Tilda" not in each.reason for each in rejects)


def with_strings(value, change):
    if isinstance(value, dict):
        return {key: with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_strings(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def rewritten(folder, **options):
    """The rows with every text in capitals, as a job that replaces them would write them."""
    wanted, files = ReadOptions(keeps_texts=True, **options), find_inputs([str(folder)]).files
    surveys = [survey(file, wanted) for file in files]
    schema, conflicts = settle(None, [found.schema for found in surveys])
    assert not conflicts
    tables = []
    for file, found in zip(files, surveys, strict=True):
        with RowReader(file, found, schema, wanted) as reader:
            for chunk in reader.read(0, found.rows):
                table = chunk.row_texts.replaced_in(chunk.table, pc.utf8_upper(chunk.texts))
                tables.append(conform(table, schema))
    return pa.concat_tables(tables)


@pytest.mark.parametrize("keep", [None, ()])
def test_a_star_leaves_no_string_of_any_records_unread(tmp_path, small_blocks, keep):
    for seed in range(30):
        random = Random(seed)
        files = [with_strings(random_records(random, 20), lambda _: "secret") for _ in range(2)]
        for index, records in enumerate(files):
            write(tmp_path / f"{index}.jsonl", jsonl(records) + "bad" * index)
        written = str(rewritten(tmp_path, text_columns=("*",), keep_columns=keep).to_pylist())
        assert (written.count("secret"), written.count("SECRET")) == (0, str(files).count("secret"))


def test_a_star_covers_every_kind_of_string_and_the_columns_of_a_later_file(tmp_path):
    table = pa.table(
        {
            "n": [1],
            "kind": pa.array(["a"]).dictionary_encode(),
            "pairs": pa.array([[("b", "c")]], pa.map_(pa.string(), pa.string())),
            "deep": [[{"n": 2, "s": "d"}]],
            "json": pa.array(['"e"'], pa.json_()),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    write(tmp_path / "who=f" / "b.csv", "new\ng\n")
    write(tmp_path / "z.jsonl", '{"n": 3}')
    rows = rewritten(tmp_path, text_columns=("*",)).to_pylist()
    assert without_nulls(rows) == [
        with_strings(table.to_pylist()[0], str.upper),
        {"new": "G", "who": "F"},
        {"n": 3},
    ]
    bare = rewritten(tmp_path, text_columns=("*",), keep_columns=()).schema
    names = ["kind", "pairs[].key", "pairs[].value", "deep[].s", "json", "new", "who"]
    assert named_text_columns(bare, ["*"]) == [name_of(path) for path, _ in leaves(bare)] == names
    with pytest.raises(UsageError, match="alone"):
        ReadOptions(("*", "text"))


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("keeps_texts", [False, True])
def test_one_nested_field_can_be_kept(tmp_path, small_blocks, name, keeps_texts):
    rows = random_rows(Random(name), 40)
    SAVERS[name](rows, tmp_path / name)
    options = {"text_columns": ("chat[].content",), "keeps_texts": keeps_texts}
    result = read(tmp_path, keep_columns=("Chat[].Role",), **options)
    keys = ["role", "content"][: 1 + keeps_texts]
    assert result.table.to_pylist() == [
        {"chat": row["chat"] and [each and {k: each[k] for k in keys} for each in row["chat"]]}
        for row in rows
    ]
    assert result.texts == [each and each["content"] for row in rows for each in row["chat"] or ()]
    assert absent_columns(result.table.schema, ["chat", "chat[].role", "chat[].x"]) == ["chat[].x"]


def test_a_field_of_mixed_values_cannot_be_kept_apart(tmp_path):
    write(tmp_path / "a.jsonl", jsonl([{"text": "a", "m": {"k": 1}}, {"text": "b", "m": 7}]))
    with pytest.raises(UsageError, match="Keep all of it"):
        read(tmp_path, keep_columns=("m.k",))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_nested_key_in_two_spellings_is_refused(tmp_path, name):
    rows = [{"chat": [{"content": "a", "Content": None}]}, {"chat": [{"Content": "b"}]}]
    write(tmp_path / name, jsonl(rows))
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    with pytest.raises(UsageError, match="'content' and 'Content'"):
        read(tmp_path, text_columns=("chat[].content",))
    assert list(filter(None, read(tmp_path, text_columns=("*",)).texts)) == ["a", "b"]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_no_dictionary_keeps_a_value_that_no_row_uses(tmp_path, name):
    owners = pa.DictionaryArray.from_arrays([2, 0, 3], ["z", "Tilda", "a", "Ann"], ordered=True)
    table = pa.table({"text": [b"a", b"b", b"\xff"], "owner": owners})
    table = table.append_column("all", pa.ListArray.from_arrays([0, 1, 2, 3], owners))
    (pq.write_table if name == "a.parquet" else pyarrow.feather.write_feather)(
        table, tmp_path / name
    )
    found = read(tmp_path, keeps_texts=True).table
    assert found["owner"].to_pylist() == ["a", "z"]
    assert found["owner"].chunk(0).dictionary.to_pylist() == ["z", "a"]
    assert found["all"].chunk(0).values.dictionary.to_pylist() == ["z", "a"]


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "text,Tilda\na,b\n"), ("a.jsonl", '{"text": "a", "Tilda": 1}')]
)
def test_a_survey_names_no_column_that_is_not_written(tmp_path, name, content):
    [file] = find_inputs([str(write(tmp_path / name, content))]).files
    found = survey(file, ReadOptions(keep_columns=(), keeps_texts=True))
    assert "Tilda" not in f"{found} {found.schema}"
