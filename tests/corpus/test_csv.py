import csv
import io
from random import Random

import pytest

from batchner.corpus.discover import find_inputs
from batchner.corpus.formats.csv_records import read_csv_records
from tests.corpus.random_records import random_text
from tests.corpus.reading import read, write


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz"])
def test_any_cells_come_back_as_the_standard_library_wrote_them(tmp_path, small_blocks, name):
    for seed in range(40):
        random = Random(seed)
        names = ["text", "b", "c"][: random.randrange(2, 4)]
        rows = [[random_text(random) for _ in names] for _ in range(random.randrange(1, 60))]
        content = io.StringIO()
        quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(content, delimiter=random.choice(",;\t|"), quoting=quoting).writerows(
            [names, *rows]
        )
        result = read(write(tmp_path / name, content.getvalue()), step=random.randrange(1, 30))
        filled = [dict(zip(names, row, strict=True)) for row in rows if "".join(row).strip()]
        assert result.table.to_pylist() == filled, seed


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffCode;Text\r\n042;"Lyon, \nNice"\r\n;\r\n1,5;NA\r\n',
        'sep=;\nCode;Text\n042;"Lyon, \nNice"\n1,5;NA',
        '\n\nCode, Text\n042, "Lyon, \nNice"\n"1,5", NA\n\n',
        'Code ,Text ,\r042,"Lyon, \nNice",\r"1,5",NA,\r',
    ],
)
def test_spreadsheet_habits_change_nothing(tmp_path, content):
    result = read(write(tmp_path / "a.csv", content))
    assert result.table.to_pydict() == {"Code": ["042", "1,5"], "Text": ["Lyon, \nNice", "NA"]}
    assert result.rejects == []


def test_bad_rows_do_not_take_their_neighbours_along(tmp_path):
    content = 'id,text\n1,"never closed\n2,"two\nlines"\n3,a,b\n4\n5,fine\n6,"cut off'
    result = read(write(tmp_path / "a.csv", content), step=2)
    assert result.texts == ["two\nlines", "fine"]
    assert [(reject.row, reject.line, reject.raw) for reject in result.rejects] == [
        (0, 2, b'1,"never closed'),
        (2, 5, b"3,a,b"),
        (3, 6, b"4"),
        (5, 8, b'6,"cut off'),
    ]


def test_tsv_without_quoting_keeps_its_quotes(tmp_path):
    texts = ['"Go," she said.', '"Unclosed', "plain"]
    content = "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)
    assert read(write(tmp_path / "a.tsv", content)).texts == texts


def test_unnamed_and_repeated_columns_are_kept(tmp_path):
    table = read(write(tmp_path / "a.csv", ",text,note,note\n0,a,b,c\n")).table
    assert table.to_pylist() == [{"column_1": "0", "text": "a", "note": "b", "note_4": "c"}]


def test_records_can_be_read_with_their_lines_and_no_text_column(tmp_path):
    path = write(tmp_path / "a.csv", "word;tag\n\nLyon;B-LOC\n")
    [(header, record)] = read_csv_records(find_inputs([str(path)]).files[0])
    assert (header.names, record.line, record.cells) == (("word", "tag"), 3, ["Lyon", "B-LOC"])
