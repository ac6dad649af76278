import csv
import gzip
import io
import json
import random

import numpy as np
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
        "PER_B PER_I - LOC_B -",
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


@pytest.mark.parametrize("first", ["I", "O", "S", "B-52", "#1"])
def test_a_line_with_brackets_may_begin_like_a_tag(read, first):
    gold = read("a.txt", f"{first} in [LOC : Oslo].\n{first} near [LOC : Bern] now.\nThe end.\n")
    assert list(map(phrases, gold.examples)) == [[("Oslo", "LOC")], [("Bern", "LOC")], []]


def test_a_word_may_look_like_a_bracket(read):
    [example] = read("a.txt", "# text = a[i:j] Ada\na[i:j] O\nAda B-PER\n").examples
    assert phrases(example) == [("Ada", "PER")]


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


def task(text, *annotations, **more):
    def result(spans):
        values = [{"start": a, "end": b, "text": text[a:b], "labels": [x]} for a, b, x in spans]
        choice = {"type": "choices", "value": {"choices": ["news"]}}
        return [choice, *({"type": "labels", "to_name": "text", "value": v} for v in values)]

    done = [{"was_cancelled": each is None, "result": result(each or [])} for each in annotations]
    return {"id": len(text), "data": {"body": text}, "annotations": done} | more


SPANS = [[0, 8, "PER"], [14, 18, "LOC"]]


def test_label_studio_tasks_count_once_somebody_has_submitted_them(read):
    guess = task("Not read", [[0, 3, "X"]])["annotations"]
    tasks = [
        task(TEXT, [[0, 3, "PER"]], SPANS),
        task("Nothing", []),
        task("Skipped it", None),
        task("Not read", predictions=guess),
    ]
    gold = read("a.json", json.dumps(tasks))
    assert [(e.text, phrases(e)) for e in gold.examples] == [(TEXT, FOUND), ("Nothing", [])]
    assert noted(gold, "skipped") == ["a.json:1, task 10", "a.json:1, task 8"]
    assert read("a.json", json.dumps(tasks), text_column="data.body").examples == gold.examples


def test_label_studio_html_is_refused_by_its_template(read):
    value = {"start": "/p[1]", "end": "/p[1]", "startOffset": 0, "endOffset": 3, "labels": ["PER"]}
    row = {"data": {"html": "<p>Ada</p>"}, "annotations": [{"result": [{"value": value}]}]}
    with pytest.raises(UsageError, match=r"a.jsonl:1: .*<HyperText>.*Named Entity Recognition"):
        read("a.jsonl", [row])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.json", json.dumps([[TEXT, {"entities": SPANS}]]), {}),
        ("a.json", json.dumps([[TEXT, {"entities": SPANS}]], indent=1), {}),
        ("a.json", json.dumps({"annotations": [[TEXT, {"entities": SPANS}], None]}), {}),
        ("a.jsonl", [[TEXT, {"entities": SPANS}], ["Hi", {}]], {}),
        ("a.csv", f'text,ner\n{TEXT},"[[0,8,""PER""],[14,18,""LOC""]]"\n[1],\n', {}),
        ("a.csv", f'text,ner\n{TEXT},"{[tuple(span) for span in SPANS]}"\n', {}),
        ("a.csv", f'tokens,ner_tags\n"{WORDS}","{[NAMES[i] for i in IDS]}"\n', {}),
        ("a.jsonl", [{"doc": {"Body": TEXT}, "by": {"me": SPANS}}], {"text_column": "doc.body"}),
        ("a.jsonl", [{"text": TEXT, "a": {"b": SPANS, "c": SPANS[:1]}}], {"label_column": "a.b"}),
    ],
)
def test_spans_are_found_however_they_are_wrapped(read, name, content, options):
    example = read(name, content, **options).examples[0]
    assert (example.text, phrases(example)) == (TEXT, FOUND)


@pytest.mark.parametrize(
    "misc",
    [
        "name=B-PER name=I-PER name=O SpaceAfter=No|name=B-LOC name=O",
        "NE=B-PER|Gloss=I NE=I-PER _ NE=B-LOC|SpaceAfter=No _",
        "B-PER I-PER O SpaceAfter=No|B-LOC O",
        "Phrase=B|NE=B-PER Phrase=I|NE=I-PER Phrase=B Phrase=B|NE=B-LOC Phrase=I",
        "C=B-NP|NE=B-PER C=I-NP|NE=I-PER C=B-VP C=B-NP|NE=B-LOC C=O",
        "B-PER I-PER * B-LOC *",
    ],
)
def test_tags_in_the_last_column_of_conllu(read, misc):
    rows = enumerate(zip(WORDS, ["o", "B", "leave", "Oslo", "."], misc.split(), strict=True), 1)
    lines = [f"{n}\t{w}\t{lemma}\tX\t_\t_\t0\tdep\t_\t{m}\n" for n, (w, lemma, m) in rows]
    [example] = read("a.conllu", "".join(lines)).examples
    assert (example.text, phrases(example)) == (TEXT, FOUND)


def test_a_header_names_the_columns(read):
    content = "FORM\tCOARSE\tFINE\n# about\nAda\tB-PER\tB-poet\nleft\tO\tO\n"
    assert phrases(read("a.tsv", content).examples[0]) == [("Ada", "PER")]
    assert phrases(read("a.tsv", content, label_column="fine").examples[0]) == [("Ada", "poet")]
    with pytest.raises(UsageError, match="one of FORM, COARSE, FINE"):
        read("a.tsv", content, label_column="tags")


def test_a_column_can_number_the_sentences(read):
    content = 'Sentence #,POS,Word,Tag\n1,N,Ada,B-PER\n,P,",",O\n2,V,Go,O\n2,N,west,O\n'
    found = [(e.text, phrases(e)) for e in read("a.csv", content).examples]
    assert found == [("Ada,", [("Ada", "PER")]), ("Go west", [])]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_one_character_a_line_gives_the_text_as_written(read, separator):
    text = "김 민수는 IBM에"
    tags = ["B-PER", *["I-PER"] * 3, "O", "O", "B-ORG", "I-ORG", "I-ORG", "O"]
    lines = "".join(f"{c}{separator}{tag}\n" for c, tag in zip(text, tags, strict=True))
    for gold in (read("a.bio", lines), read("a.jsonl", [{"tokens": list(text), "tags": tags}])):
        [example] = gold.examples
        assert (example.text, example.words) == (text, None)
        assert phrases(example) == [("김 민수", "PER"), ("IBM", "ORG")]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32-le"])
def test_offsets_may_count_code_points_or_utf16_units(read, seed, encoding):
    rng, rows = random.Random(seed), []
    for _ in range(5):
        before = (
            " ".join(rng.choices(["🎉", "👍🏽", "so", "𝒜", "nice,"], k=rng.randint(1, 6))) + " "
        )
        start = len(before.encode(encoding)) // len(" ".encode(encoding))
        rows.append({"text": f"{before}Oslo is far", "label": [[start, start + 4, "LOC"]]})
    assert [phrases(e) for e in read("a.jsonl", rows).examples] == [[("Oslo", "LOC")]] * 5


def test_offsets_that_fit_either_way_must_be_named(read):
    row = {"text": "🎉我们在北京见面", "label": [[5, 7, "LOC"]]}
    with pytest.raises(UsageError, match=r"a.jsonl:1: .*UTF-16.*--offsets"):
        read("a.jsonl", [row])
    for gold in (
        read("a.jsonl", [row], offsets="utf-16"),
        read("a.jsonl", [row | {"offsets": "utf-16"}]),
    ):
        assert phrases(gold.examples[0]) == [("北京", "LOC")]


def test_spans_inside_words_stay_as_given(read):
    [example] = read(
        "a.jsonl", [{"text": "Ankara'da 서울에서", "label": [[0, 6, "A"], [10, 12, "B"]]}]
    ).examples
    assert phrases(example) == [("Ankara", "A"), ("서울", "B")]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.conllu", "1\tO\to\tDET\t2\n2\tplano\tplano\tNOUN\t0\n3\tB\tB\tNOUN\t2\n", {}),
        ("a.conll", "He PRP B-NP\nran VBD B-VP\n. . O\n", {}),
        ("a.conll", "Ada NNP B-PER\nran VBD O\n", {"label_column": "2"}),
        ("a.conll", "Ada 1\nran 0\noff 0\n", {"label_column": "2"}),
        ("a.jsonl", [{"tokens": ["Ada", "ran"], "tags": ["PROPN", "VERB"]}], {}),
    ],
)
def test_a_column_that_is_not_tags_is_refused(read, name, content, options):
    with pytest.raises(UsageError, match="such as O and B-PER"):
        read(name, content, **options)


def test_webanno_is_refused_by_name(read):
    with pytest.raises(UsageError, match=r"WebAnno TSV.*CoNLL 2002"):
        read("a.tsv", "#FORMAT=WebAnno TSV 3.3\n\n#Text=Ada\n1-1\t0-3\tAda\tPER\t\n")


def test_label_studio_tables_count_each_submitted_task_once(read):
    content = (
        "annotation_id,annotator,id,label,text\n"
        f'1,1,1,"[[0,3,""PER""]]",{TEXT}\n'
        f'2,2,1,"[[0,8,""PER""],[14,18,""LOC""]]",{TEXT}\n'
        "3,1,2,,Nothing\n"
        ",,3,,Not read in Oslo\n"
    )
    gold = read("a.csv", content)
    assert [(e.text, phrases(e)) for e in gold.examples] == [(TEXT, FOUND), ("Nothing", [])]
    assert (noted(gold, "several"), noted(gold, "skipped")) == (["a.csv:3"], ["a.csv:5"])


def test_ids_are_not_words_and_a_new_document_ends_a_sentence(read):
    content = "doc_id,sent_id,token_id,Wort,NER\na,0,w1,Ada,B-PER\na,0,w2,ging,O\nb,0,w1,Ja,O\n"
    assert [example.text for example in read("a.csv", content).examples] == ["Ada ging", "Ja"]


def test_a_space_between_characters_may_have_been_trimmed(read):
    [example] = read("a.tsv", "김\tB-PER\n구\tI-PER\n\tO\n왔\tO\n다\tO\n").examples
    assert (example.text, phrases(example)) == ("김구 왔다", [("김구", "PER")])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "北 B\n京 E\n是 S\n"),
        ("a.conllu", "1\t北京\t_\tPhrase=B\n2\tに\t_\tPhrase=I\n"),
    ],
)
def test_word_boundaries_are_not_read_as_entities(read, name, content):
    with pytest.raises(UsageError, match="no column of tags"):
        read(name, content)


def test_a_text_is_read_with_its_own_entities_where_an_output_has_several(read):
    rows = [
        {"title": "A headline that is long", "title_entities": spans}
        | {"body": TEXT, "body_entities": SPANS}
        for spans in ([[2, 10, "X"]], [], [])
    ]
    examples = read("a.jsonl", rows, text_column="title").examples
    assert list(map(phrases, examples)) == [[("headline", "X")], [], []]


def conll(line, tags="B-PER I-PER O B-LOC O"):
    pairs = enumerate(zip(WORDS, tags.split(), strict=True))
    return "".join(line.format(n=n, w=w, t=t) + "\n" for n, (w, t) in pairs)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("{n}0\t{n}4\t{w}\t{t}", {}),
        ("doc1\t{w}\t{t}", {}),
        ("bc/cnn 0 {n} {w} NNP {t}", {}),
        ("{t}\t{w}", {}),
        ("{t} O {n}0 {n}4 {w}", {}),
        ("{t}\t{w}", {"label_column": "1"}),
        ("{t}\t{w}", {"label_column": "1", "text_column": "2"}),
        ("w{n} {w} {t}", {"text_column": "2"}),
    ],
)
def test_the_words_are_not_tags_numbers_or_ids(read, line, options):
    [example] = read("a.bio", conll(line), **options).examples
    assert (example.text, phrases(example)) == (TEXT, FOUND)


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("doc1 {n} {t}", {}, "no column of words.*--text-column"),
        ("doc1 {t} O", {}, "no column of words"),
        ("{w} {t}", {"text_column": "3"}, "a number from 1 to 2"),
        ("{w} {t}", {"text_column": "2", "label_column": "2"}, "both the words and the tags"),
    ],
)
def test_a_column_of_words_is_needed(read, line, options, message):
    with pytest.raises(UsageError, match=message):
        read("a.bio", conll(line), **options)


def test_a_text_column_by_name_is_reported_where_there_is_no_header(read):
    gold = read("a.bio", conll("{w} {t}"), text_column="body")
    assert (gold.examples[0].text, noted(gold, "--text-column")) == (TEXT, ["a.bio"])


ADDRESS = ["12", "High", "Street", ",", "Leeds"]


@pytest.mark.parametrize(
    ("name", "header", "comma", "options"),
    [
        ("a.conll", "", "O", {}),
        ("a.tsv", "", "O", {}),
        ("a.conll", "", "_", {"label_column": "2"}),
        ("a.tsv", "word\ttag\n", "_", {}),
    ],
)
def test_bare_types_need_not_have_many_o(read, name, header, comma, options):
    tags = ["NUMBER", "STREET", "STREET", comma, "CITY"]
    lines = "".join(f"{word}\t{tag}\n" for word, tag in zip(ADDRESS, tags, strict=True))
    rows = [{"tokens": ADDRESS, "ner_tags": tags}]
    for gold in (read(name, header + lines, **options), read("a.jsonl", rows)):
        found = [("12", "NUMBER"), ("High Street", "STREET"), ("Leeds", "CITY")]
        assert phrases(gold.examples[0]) == found


@pytest.mark.parametrize(
    "labels",
    [
        "Ada King left Oslo .",
        "ada king leave oslo O",
        "NNP NNP VBD NNP O",
        "NE NE VVFIN NE $.",
        "nsubj flat root obj punct",
        "Number=Sing Number=Sing Tense=Past Number=Sing _",
        "(PERSON* *) * (GPE) *",
    ],
)
@pytest.mark.parametrize("options", [{}, {"label_column": "2"}])
def test_grammar_is_not_taken_for_bare_types(read, labels, options):
    with pytest.raises(UsageError, match="such as O and B-PER"):
        read("a.conll", conll("{w} {t}", labels), **options)


TAGS, GUESSED = "B-PER I-PER O B-LOC O", "B-PER I-PER B-LOC B-ORG O"
PREDICTED = [{"start": 0, "end": 3, "label": "ORG", "score": 0.5}]
BRACKETED = "[PER : Ada King] left [LOC : Oslo]."


def columns(header, *tags):
    rows = zip(WORDS, *map(str.split, tags), strict=True)
    return header + "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", columns("token,label,prediction\n", TAGS, GUESSED)),
        ("a.csv", columns("token,label,y_true\n", GUESSED, TAGS)),
        ("a.csv", columns("token,pred,gold\n", "PER PER O O O", "PER PER _ LOC _")),
        ("a.csv", columns("", TAGS, "I-PER I-PER O I-LOC O")),
        ("a.csv", columns("", TAGS, "O B-PER O B-ORG O")),
        ("a.csv", columns("", TAGS, "B-poet I-poet O B-city O")),
        ("a.jsonl", [{"text": TEXT, "entities": PREDICTED, "gold": SPANS}]),
        ("a.jsonl", [{"text": TEXT, "entities": PREDICTED, "gold": BRACKETED}]),
        ("a.jsonl", [{"text": TEXT, "text_entities": PREDICTED, "gold_entities": SPANS}]),
        ("a.jsonl", [{"text": TEXT, "entities": SPANS, "truth": each} for each in (["a"], [])]),
        ("a.jsonl", [{"text": TEXT, "predicted": PREDICTED, "mine": SPANS}]),
        ("a.jsonl", [{"text": TEXT, "entities": SPANS, "label": SPANS[::-1]}]),
        ("a.jsonl", [{"text": TEXT, "entities": SPANS, "phrases": [[0, 8, "NP"]]}]),
        ("a.jsonl", [{"text": TEXT, "entities": SPANS, "words": [[0, 3, "PER"]]}]),
        ("a.jsonl", [{"tokens": WORDS, "tags": GUESSED.split(), "gold_tags": TAGS.split()}]),
        ("a.jsonl", [{"tokens": WORDS, "tags": TAGS.split(), "gold_pos": ["NOUN"] * 5}]),
    ],
)
def test_the_gold_is_told_from_predictions_and_other_layers(read, name, content):
    assert phrases(read(name, content).examples[0]) == FOUND


@pytest.mark.parametrize(
    ("name", "content", "rivals"),
    [
        ("a.csv", columns("", TAGS, GUESSED), "column 2 or column 3"),
        ("a.csv", columns("", TAGS, "B-PER I-PER O O O"), "column 2 or column 3"),
        ("a.csv", columns("", TAGS, "B-PER I-PER I-PER B-LOC I-LOC"), "column 2 or column 3"),
        ("a.csv", columns("word,label,bert\n", TAGS, GUESSED), "'label' or 'bert'"),
        ("a.jsonl", [{"text": TEXT, "entities": PREDICTED, "mine": SPANS}], "'entities' or 'mine'"),
        ("a.jsonl", [{"text": TEXT, "entities": PREDICTED, "a": BRACKETED}], "'entities' or 'a'"),
        ("a.jsonl", [{"tokens": WORDS, "ner": GUESSED.split(), "a": TAGS.split()}], "'ner' or 'a'"),
    ],
)
def test_rivals_that_differ_must_be_chosen_between(read, name, content, rivals):
    with pytest.raises(UsageError, match=f"{name}: .*{rivals}.*--label-column"):
        read(name, content)


def test_predictions_do_not_stand_in_for_gold_without_entities(tmp_path):
    for name, gold in [("a.jsonl", []), ("b.jsonl", SPANS)]:
        (tmp_path / name).write_text(
            json.dumps({"text": TEXT, "entities": PREDICTED, "gold": gold})
        )
    assert list(map(phrases, read_gold([str(tmp_path)]).examples)) == [[], FOUND]


@pytest.mark.parametrize("column", ["entities", "predicted"])
def test_an_output_is_gold_though_its_texts_have_brackets(read, column):
    row = {"text": "IBM [sic: Inc]", column: PREDICTED}
    gold = read("a.jsonl", [row | {"title": "[Update: sold]"}, row, row])
    assert phrases(gold.examples[0]) == [("IBM", "ORG")]


def test_a_row_that_no_model_read_is_not_one_without_entities(read):
    found = [{"start": 0, "end": 4, "label": "LOC", "score": 0.9}]
    rows = [("Oslo", found), ("北京", None), ("no", [])]
    gold = read("out.jsonl", [{"text": text, "entities": spans} for text, spans in rows])
    assert [example.text for example in gold.examples] == ["Oslo", "no"]
    assert noted(gold, "no model has read")


@pytest.mark.parametrize(
    "span",
    [
        {"entity_group": "PER", "word": "Ada King", "start": 0, "end": 8},
        {"entity_type": "PER", "start_position": 0, "end_position": 8},
        {"label": "PER", "start": 0, "end": 2, "start_char": 0, "end_char": 8},
    ],
)
def test_spans_as_other_libraries_give_them(read, span):
    [example] = read("a.jsonl", [{"text": TEXT, "found": [span]}]).examples
    assert phrases(example) == [("Ada King", "PER")]


@pytest.mark.parametrize(("name", "opening"), [("a.csv", ""), ("a.tsv", "7\t")])
def test_a_table_of_brackets_without_a_header_keeps_its_first_row(read, name, opening):
    gold = read(name, f"{opening}Hi [PER : Bo]\n{opening}in [LOC : Oslo]\n")
    assert [example.text for example in gold.examples] == ["Hi Bo", "in Oslo"]


@pytest.mark.parametrize(
    "content",
    [
        "word, tag\nAda, B-PER\nleft, O\n\nNo, O\n",
        "sep=;\nword;tag\nAda;B-PER\nleft;O\n;\nNo;O\n",
        "Labels of May,\n,\nword,tag\nAda,B-PER\nleft,O\n,\nNo,O\n",
        ",word,tag\n0,Ada,B-PER\n1,left,O\n2,,\n3,No,O\n",
    ],
)
def test_a_word_on_each_row_of_a_spreadsheet(read, content):
    found = [(each.text, phrases(each)) for each in read("a.csv", content).examples]
    assert found == [("Ada left", [("Ada", "PER")]), ("No", [])]


def spelt(**cells):
    file = io.StringIO()
    csv.writer(file).writerows([cells, cells.values()])
    return file.getvalue()


@pytest.mark.parametrize(
    "spell",
    [np.array, lambda items: np.array(items, object), lambda i: f"[{','.join(map(repr, i))}]"],
)
@pytest.mark.parametrize("tags", [IDS, TAGS.split()])
def test_lists_in_cells_may_be_spelt_as_numpy_or_python_does(read, spell, tags):
    words = [*WORDS, "it's", '"', "a' 'b", "...", "\\", "]"] * 9
    tags = [*tags, *tags[-1:] * 6] * 9
    content = spelt(tokens=spell(words), ner_tags=spell(tags), vector=np.ones(2000))
    [example] = read("a.csv", content, tag_names=NAMES).examples
    assert [example.text[start:end] for start, end in example.words] == words
    assert phrases(example) == FOUND * 9


def test_spans_in_cells_may_be_spelt_as_numpy_does(read):
    spans = np.array([{"start": a, "end": b, "label": label} for a, b, label in SPANS])
    assert phrases(read("a.csv", spelt(text=TEXT, spans=spans)).examples[0]) == FOUND


def test_an_abbreviated_list_is_refused(read):
    content = spelt(tokens=np.array(WORDS * 300), ner_tags=np.array(IDS * 300))
    with pytest.raises(UsageError, match=r"a.csv:2: NumPy abbreviated .*'tokens'"):
        read("a.csv", content)


@pytest.mark.parametrize(
    ("text", "spans", "cause"),
    [
        (TEXT, [[0, 7, "PER"], [14, 17, "LOC"]], "'Ada Kin'.* inclusive"),
        ("서울에", [{"start": 0, "end": 1, "label": "LOC", "text": "서울"}], "inclusive"),
        ("Zoë Müller left Köln for good", [[0, 12, "PER"], [18, 23, "LOC"]], "UTF-8 bytes"),
        ("我们在北京见面", [[9, 15, "LOC"]], "UTF-8 bytes"),
        ("Hi\r\nAda King\r\nleft Oslo", [[3, 11, "PER"], [17, 21, "LOC"]], "as one character"),
        (TEXT, [[0, 2, "PER"], [3, 4, "LOC"]], "counted words"),
        (TEXT, [[0, 1, "PER"], [3, 3, "LOC"]], "counted words"),
    ],
)
def test_offsets_that_count_in_another_way_are_refused_by_cause(read, text, spans, cause):
    with pytest.raises(UsageError, match=f"a.jsonl:1: .*{cause}"):
        read("a.jsonl", [{"text": text, "label": spans}] * 2)


def test_byte_offsets_are_noticed_where_most_texts_are_ascii(read):
    rows = [{"text": TEXT, "label": SPANS}] * 9
    rows += [{"text": "Zoë left Oslo today", "label": [[10, 14, "LOC"]]}] * 2
    with pytest.raises(UsageError, match=r"a.jsonl:10: .*UTF-8 bytes"):
        read("a.jsonl", rows)


@pytest.mark.parametrize(
    ("text", "name", "options"),
    [
        ("서울에 갔다", "서울", {}),
        ("北京人", "北京", {}),
        ("Helsingissä sataa", "Helsingi", {}),
        ("Peters Haus", "Peter", {"offsets": "code-points"}),
    ],
)
def test_gold_may_truly_end_inside_its_words(read, text, name, options):
    gold = read("a.jsonl", [{"text": text, "label": [[0, len(name), "X"]]}] * 5, **options)
    assert phrases(gold.examples[0]) == [(name, "X")]


def test_lines_of_entities_may_have_more_columns(read):
    content = "0\tAda\tB-PER\tQ1\n1\tleft\tO\n2\tOslo\tB-LOC\tQ2\n3\t!\tO\n4\t!\tO\n"
    assert read("a.tsv", content).examples[0].text == "Ada left Oslo!!"
