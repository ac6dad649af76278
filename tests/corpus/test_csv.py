import csv
import io
from random import Random

import pytest

from batchner.corpus import csv_reader
from batchner.corpus.csv_reader import read_csv_records
from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import InputFile
from batchner.corpus.read import survey
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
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


def rows_of(result):
    return [tuple(row.values()) for row in result.table.to_pylist()]


@pytest.mark.parametrize("delimiter", ",\t")
def test_any_cells_come_back_as_spark_wrote_them(tmp_path, small_blocks, delimiter):
    def spark(cell):
        escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(cell) & set(f'{delimiter}"\r\n') else cell

    for seed in range(40):
        random = Random(seed)
        rows = [(str(n), random_text(random)) for n in range(40)] + [("last", 'a "late" sign')]
        lines = (delimiter.join(map(spark, row)) for row in [("id", "text"), *rows])
        assert rows_of(read(write(tmp_path / "a.csv", "\n".join(lines)))) == rows, seed


def test_any_cells_come_back_from_tsv_without_quoting(tmp_path, small_blocks):
    for seed in range(60):
        random = Random(seed)
        texts = ["".join(random.choices('a "', k=random.randrange(6))) for _ in range(50)]
        rows = [(str(n), text) for n, text in enumerate(texts)]
        content = "\n".join(map("\t".join, [("id", "text"), *rows]))
        assert rows_of(read(write(tmp_path / "a.tsv", content))) == rows, seed


def test_two_stray_quotes_in_tsv_do_not_join_the_rows_between_them(tmp_path):
    texts = ['"We left Lyon', "Nice", 'A pipe of 3"', "Metz"]
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert read(write(tmp_path / "a.tsv", content)).texts == texts


def test_one_column_of_tsv_is_quoted_unless_a_bare_cell_has_a_quote(tmp_path):
    lines = ['"We left Lyon', "Nice", 'The end"', '"a ""b"""', '"c ""d"""']
    path = write(tmp_path / "a.tsv", "\n".join(["text", *lines]))
    assert read(path).texts == ["We left Lyon\nNice\nThe end", 'a "b"', 'c "d"']
    lines.append('A 3" pipe')
    assert read(write(path, "\n".join(["text", *lines]))).texts == lines


def test_a_lone_quote_in_tsv_needs_no_end_within_the_limit(tmp_path, small_limit):
    assert len(read(write(tmp_path / "a.tsv", 'id\ttext\n1\t"a\n' + "2\tb\n" * 400)).texts) == 401


@pytest.mark.parametrize("last", ["c", '"c"'])
def test_an_unclosed_quote_is_one_reject_however_much_follows(tmp_path, small_limit, last):
    path = write(tmp_path / "a.csv", 'id,text\n1,"a\n' + "2,b\n" * 900 + f"3,{last}\n")
    result = read(path)
    assert result.texts == ["b"] * 900 + ["c"]
    assert [reject.raw for reject in result.rejects] == [b'1,"a']
    blocks = survey(InputFile.at(str(path), "csv"), ReadOptions()).blocks
    assert max(block.length for block in blocks) <= 200


@pytest.mark.parametrize("line", ["Well, yes\n", 'A ""quote""\n', "long "])
def test_a_quoted_cell_past_the_limit_is_refused(tmp_path, small_limit, line):
    with pytest.raises(UsageError, match="line 2 is longer than the limit"):
        read(write(tmp_path / "a.csv", f'id,text\n1,"Dear all\n{line * 900}"\n2,b\n'))


def test_a_path_that_ends_in_a_backslash_is_not_an_escape(tmp_path):
    content = 'text,id\n"C:\\a,b\\",1\nbad\n"a ""b""",2\n'
    assert read(write(tmp_path / "a.csv", content)).texts == ["C:\\a,b\\", 'a "b"']


@pytest.mark.parametrize(
    "record",
    [
        '1,"She wrote "no"\nand so, we left\nfor Lyon"',
        '1,"A pipe of 3" broke\n\nand so, we left"',
        '1,"Dear all,\n"No," she wrote\nyours, "Ann""',
        '1,"She wrote "no""',
        '1,"No" she wrote',
    ],
)
@pytest.mark.parametrize("after", ["Nice", '"Nice"'])
def test_a_broken_cell_is_one_reject(tmp_path, record, after):
    result = read(write(tmp_path / "a.csv", f"id,text\n0,Metz\n{record}\n2,{after}\n"))
    assert result.texts == ["Metz", "Nice"]
    assert [(reject.line, reject.raw.decode()) for reject in result.rejects] == [(3, record)]


@pytest.mark.parametrize(
    "title",
    [
        "Orders, by month\n",
        "Orders;;\n;;\n",
        "Orders,,\n",
        'Orders\nMade on,"3 May, 2030"\n\n',
        '\ufeff"Orders; and\nreturns"\n',
    ],
)
def test_a_title_above_the_header_is_skipped(tmp_path, title):
    result = read(write(tmp_path / "a.csv", f"{title}id,text\n1,Lyon\nbad\n"))
    assert result.table.to_pylist() == [{"id": "1", "text": "Lyon"}]
    assert [reject.line for reject in result.rejects] == [title.count("\n") + 3]


@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
def test_a_cell_that_spells_the_text_column_does_not_make_its_row_the_header(tmp_path, end):
    content = end.join([",kind,body", "0,text,Lyon", "1,image,", ""])
    with pytest.raises(UsageError, match="'kind', 'body'"):
        read(write(tmp_path / "a.csv", content))


def test_the_headers_of_joined_files_are_not_rows(tmp_path):
    content = ',text\n0,Lyon\n\ufeff"","Text"\r\n1,text\n,text\n'
    assert read(write(tmp_path / "a.csv", content)).texts == ["Lyon", "text"]
    with pytest.raises(UsageError, match="another order"):
        read(write(tmp_path / "a.csv", "id,text\n1,Lyon\ntext,id\nNice,2\n"))
    with pytest.raises(UsageError, match="another order"):
        read(write(tmp_path / "a.tsv", 'id\ttext\n1\tLyon\n"text"\t"id"\nNice\t2\n'))


def test_a_damaged_file_reads_the_same_wherever_its_blocks_end(tmp_path, monkeypatch):
    for seed in range(300):
        random = Random(seed)
        body = "".join(random.choices('aaa,,\n\n"\\', k=200))
        path = write(tmp_path / "a.csv", f"id,text\n{body}".replace(",", random.choice(",\t")))
        whole = read(path)
        with monkeypatch.context() as patch:
            patch.setattr(csv_reader, "BLOCK_BYTES", random.randrange(5, 60))
            patch.setattr(csv_reader, "_ARROW_FROM_BYTES", 0)
            assert read(path) == whole, seed


STRAY_QUOTES = '7\t"Go home\n8\tplain\n9\tthe end"\n'


def grown(path, old, new):
    """The file as a second run reads it."""
    dialect = survey(InputFile.at(str(write(path, old)), "tsv"), ReadOptions()).dialect
    return read(write(path, old + new), dialect=dialect)


@pytest.mark.parametrize("old", ["1\ta\n", "1\ta\t\n", "1\n", '1\t"a"\n', '1\ta \\"b\n', '1\t"a\n'])
def test_a_file_that_grows_is_read_as_a_fresh_one(tmp_path, old):
    result = grown(tmp_path / "a.tsv", f"id\ttext\n{old}", STRAY_QUOTES)
    assert result.texts[-3:] == ['"Go home', "plain", 'the end"']
    assert result == read(tmp_path / "a.tsv")


@pytest.mark.parametrize("text", ["a\nb", "a\tb"])
def test_a_file_that_grows_keeps_the_quoting_that_its_earlier_records_need(tmp_path, text):
    assert grown(tmp_path / "a.tsv", f'id\ttext\n1\t"{text}"\n', STRAY_QUOTES * 3).texts[0] == text
    assert read(tmp_path / "a.tsv").texts[0] != text


def test_a_dialect_that_is_unknown_is_none(tmp_path):
    path = write(tmp_path / "a.tsv", f"id\ttext\n{STRAY_QUOTES}")
    assert read(path, dialect="other:3") == read(path)


def test_a_spreadsheet_under_the_name_of_a_csv_file_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Save each sheet as CSV"):
        read(write(tmp_path / "a.csv", b"PK\x03\x04\x14\x00\xe0"))


def test_the_limits_of_the_csv_module_are_left_alone(tmp_path):
    limit = csv.field_size_limit()
    assert read(write(tmp_path / "a.csv", f"text\n{'a' * 200_000}\n")).texts == ["a" * 200_000]
    assert csv.field_size_limit() == limit


def test_a_bad_row_between_two_stray_quotes_is_a_reject_and_joins_nothing(tmp_path):
    result = read(write(tmp_path / "a.tsv", 'id\ttext\n1\t"Lyon\n2\n3\tis 6"\n'))
    assert (result.texts, [each.raw for each in result.rejects]) == (['"Lyon', 'is 6"'], [b"2"])


def test_one_column_may_have_a_title_and_only_its_exact_header_is_no_row(tmp_path):
    content = "Orders\ntext\nLyon\ntext\nText\n"
    assert read(write(tmp_path / "a.csv", content)).texts == ["Lyon", "Text"]


def test_a_quoted_empty_text_in_one_column_is_a_row_and_a_blank_line_is_none(tmp_path):
    assert read(write(tmp_path / "a.csv", 'text\nOslo\n""\n\nLyon\n')).texts == ["Oslo", "", "Lyon"]


def test_a_title_as_wide_as_the_header_is_named_with_a_remedy_that_works(tmp_path):
    with pytest.raises(UsageError, match=r"line 2 names one.*a blank line"):
        read(write(tmp_path / "a.csv", "Made on,3 May\nid,text\n1,Lyon\n"))
    assert read(write(tmp_path / "a.csv", "Made on,3 May\n\nid,text\n1,Lyon\n")).texts == ["Lyon"]


def test_a_header_that_may_be_data_is_not_quoted_when_redacting(tmp_path):
    with pytest.raises(UsageError, match="line 2") as refusal:
        read(write(tmp_path / "a.csv", "Ada King,3 May\nid,text\n1,Lyon\n"))
    assert "Ada" not in refusal.value.sealed
