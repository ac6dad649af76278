import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.errors import UsageError
from batchner.learn.gold.examples import GoldOptions
from batchner.learn.gold.read import read_documents, read_gold

WORDS = ["Ada", "King", "left", "Oslo", "."]
TEXT, FOUND = "Ada King left Oslo.", [("Ada King", "PER"), ("Oslo", "LOC")]
NAMES = ["O", "B-LOC", "B-PER", "I-PER"]
IDS = [2, 3, 0, 1, 0]


@pytest.fixture
def read(tmp_path):
    def run(name, content, **options):
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content.encode(options.get("encoding", "utf-8")))
        return read_gold([str(tmp_path / name)], GoldOptions(**options))

    return run


def phrases(example):
    return [(example.text[start:end], label) for start, end, label in example.spans]


def noted(gold, words):
    [places] = [places for what, places in gold.notes.places.items() if words in what]
    return [place.rpartition("/")[2] for place in places]


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER O B-LOC O",
        "I-PER I-PER O I-LOC O",
        "B-PER E-PER O S-LOC O",
        "B-PER L-PER O U-LOC O",
        "b-PER i-PER o b-LOC o",
        "PER PER O LOC O",
    ],
)
@pytest.mark.parametrize(
    "line",
    ["{w} {t}\n", "{w}\t{t}\t\r\n", "{w} NNP B-NP {t}\n", "{n}\t{w}\t{t}\t-\tx\n", "{w}  {t} O\n"],
)
def test_conll_in_any_scheme_and_layout(read, tags, line):
    pairs = enumerate(zip(WORDS, tags.split(), strict=True), 1)
    [example] = read(
        "eng.testa", "".join(line.format(n=n, w=w, t=t) for n, (w, t) in pairs)
    ).examples
    assert (example.text, phrases(example)) == (TEXT, FOUND)
    assert [example.text[start:end] for start, end in example.words] == WORDS


def test_conll_tells_hashtags_from_comments_and_takes_a_tab_for_a_break(read):
    gold = read("a.tsv", "word\ttag\n# by me\n#\tO\n#NFL\tB-ORG\n\t\nHi\tO\nall\tO\n")
    assert [(e.text, phrases(e)) for e in gold.examples] == [
        ("# #NFL", [("#NFL", "ORG")]),
        ("Hi all", []),
    ]


@pytest.mark.parametrize("mark", ["-DOCSTART- O\n\n", "# newdoc id = a\n"])
def test_documents_join_their_sentences(tmp_path, mark):
    path = tmp_path / "a.conll.gz"
    content = f"{mark}Hi O\n! O\n\n# text = Ada ’s\nAda B-PER\n’s O\n\n{mark}北 B-LOC\n京 I-LOC\n"
    path.write_bytes(gzip.compress(content.encode()))
    assert [(d.text, phrases(d)) for d in read_documents([str(tmp_path)])] == [
        ("Hi! Ada ’s", [("Ada", "PER")]),
        ("北京", [("北京", "LOC")]),
    ]


@pytest.mark.parametrize(
    ("annotation", "text", "found"),
    [
        ("x [param : x] x", "x x x", [(2, 3, "param")]),
        ("at [time : 6 : 30, or 7]!", "at 6 : 30, or 7!", [(3, 15, "time")]),
        ("[a : b] a[i:j] [1] [a:c ]", "b a[i:j] [1] c", [(0, 1, "a"), (13, 14, "a")]),
        ("[12:30] [2nd price$ : 3]", "[12:30] 3", [(8, 9, "2nd price$")]),
        ("[code : v[0]] ok", "v[0] ok", [(0, 4, "code")]),
    ],
)
def test_brackets_attach_by_position(read, annotation, text, found):
    rows = [{"annot": annotation}, {"annot": "[a : b]"}]
    example = read("a.jsonl", rows).examples[0]
    assert (example.text, list(example.spans)) == (text, found)


def test_an_annotation_that_disagrees_is_reported_with_its_line(read):
    content = "Text;annot\nto  Zoë;to [who : Zoë]\n\nto Oslo now;to [city : Oslo]\n"
    gold = read("a.csv", content, encoding="cp1252")
    assert [phrases(example) for example in gold.examples] == [[("Zoë", "who")]]
    assert noted(gold, "disagrees") == ["a.csv:4"]


def test_types_spelt_alike_are_pointed_out(read):
    gold = read("a.txt", "to [city : Oslo]\nto [City : Bern]\n")
    assert "'City' at" in gold.notes.lines()[0]


def test_a_file_without_entities_is_read_like_its_fellows(tmp_path):
    (tmp_path / "a.csv").write_text("id,annot\n1,hello\n")
    (tmp_path / "b.csv").write_text("id,annot\n2,to [city : Oslo]\n")
    assert [e.text for e in read_gold([str(tmp_path)]).examples] == ["hello", "to Oslo"]


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": WORDS, "ner_tags": [NAMES[i] for i in IDS], "pos_tags": IDS},
        {"text": TEXT, "label": [[13, 18, "LOC"], [0, 9, "PER"]]},
        {"data": TEXT, "label": [[0.0, "8", "PER"], [14, 18, "LOC"], [14, 18, "LOC"]]},
        {
            "text": TEXT,
            "entities": [
                {"start_offset": 0, "end_offset": 8, "label": "PER"},
                {"start": 14, "end": 18, "label": "LOC", "text": "Oslo", "score": 0.9},
            ],
        },
    ],
)
def test_json_formats_agree(read, row):
    [example] = read("a.jsonl", [row]).examples
    assert (example.text, phrases(example)) == (TEXT, FOUND)


def test_ids_take_their_names_from_the_footer_or_the_option(read, tmp_path):
    info = {"info": {"features": {"ner_tags": {"feature": {"names": NAMES}}}}}
    table = pa.table({"tokens": [WORDS], "ner_tags": [IDS]})
    path = tmp_path / "a.parquet"
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), path)
    assert phrases(read_gold([str(path)]).examples[0]) == FOUND
    assert phrases(read("a.jsonl", table.to_pylist(), tag_names=NAMES).examples[0]) == FOUND


def test_untidy_exports_are_counted(read):
    def row(answer, *spans):
        spans = [{"start": start, "end": end, "label": "X"} for start, end in spans]
        return {"text": TEXT, "tokens": [{"text": "Ada"}], "spans": spans, "answer": answer}

    rows = [row("accept", (0, 3), (0, 8)), row("reject", (0, 3)), row("ignore")]
    gold = read("a.jsonl", [*rows, *[row("accept", (14, 18))] * 30, *[row("accept")] * 25])
    assert len(gold.examples) == 56
    assert phrases(gold.examples[0]) == [("Ada King", "X")]
    assert noted(gold, "overlap") == ["a.jsonl:1 'Ada'"]
    assert noted(gold, "accept") == ["a.jsonl:2", "a.jsonl:3"]
    assert noted(gold, "Long runs") == ["a.jsonl:34"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "Ada B-PER\nwent O\nto\n", r"a.conll:3: 'to' has 1 columns"),
        ("a.conll", "Ada B-PER\nwent VERB\n", "'went' has the tag 'VERB'"),
        ("a.txt", "Just some prose here.\n", "no column of tags"),
        ("a.csv", "annot\nto [city : Oslo\n", "a.csv:2: .* never closed"),
        ("a.csv", "text\nhello\n", "no labels found"),
        ("a.csv", "", "no usable row"),
        ("a.jsonl", '{"annot": "[a : b]"}\n{"annot"\n', "a.jsonl:2: Not valid JSON"),
        ("a.jsonl", [{"tokens": WORDS, "ner_tags": IDS}], "--tag-names"),
        ("a.jsonl", [{"tokens": WORDS, "ner_tags": ["B-PER"]}], "a.jsonl:1: .* same length"),
        ("a.jsonl", [{"text": "Ada", "label": [[0, 9, "PER"]]}], "from 0 to 9 in a text of 3"),
        ("a.jsonl", [{"text": "Ada", "label": [[0, 3]]}], "is not a span"),
        ("a.jsonl", [{"text": "A", "label": [[0, 1, "X"]], "spans": [[0, 1, "Y"]]}], "could be in"),
    ],
)
def test_bad_gold_names_cause_and_place(read, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(name, content)
