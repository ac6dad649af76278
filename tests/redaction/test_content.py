"""Only content is replaced."""

import csv
import html
import io
import json
import random
import re
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from batchner import Redactor
from batchner.redaction.options import STYLES
from tests.random_text import random_texts
from tests.redaction.redacting import ScriptedModel, redacted, redactor

CARD = 4111111111111111
VALUES = ["Zoë Öz", "call Zoë Öz\nnow", 'a "b" \\ <c> & d, e', "zq@example.org", "😀\t", "C:\\new"]
#: A model that is as wrong as can be: its spans run through all the syntax.
GREEDY = {"PER": "Zoë.{0,60}|Öz.{0,25}", "ADDRESS": r"\w.{30}", "ACCOUNT": r"11.{9}"}


def greedily_redacted(text, style):
    return redacted(text, style, b"key", **GREEDY)


def random_json(pick, depth=3):
    kind = pick.randrange(6 if depth else 3)
    if kind < 3:
        return pick.choice([VALUES, VALUES, [CARD, -12.5, 7, True, None]][kind])
    items = [random_json(pick, depth - 1) for _ in range(pick.randint(1, 3))]
    if kind == 3:
        return items
    members = {f"key{number}": item for number, item in enumerate(items)}
    if kind == 4:
        return members
    return json.dumps(pick.choice([members, [CARD, *items]]), ensure_ascii=pick.random() < 0.5)


def shape_of(value):
    """JSON within a string is opened too."""
    if isinstance(value, str) and value.startswith(('{"', "[4", '["')):
        return "JSON", shape_of(json.loads(value, object_pairs_hook=tuple))
    if isinstance(value, tuple):
        return tuple(shape_of(each) for _, each in value)
    if isinstance(value, list):
        return list(map(shape_of, value))
    return value if value is None or value is True else "value"


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(12))
def test_json_keeps_its_shape(style, seed):
    pick = random.Random(seed)
    document = {"a": random_json(pick), "b": [random_json(pick), CARD]}
    text = json.dumps(document, ensure_ascii=seed % 2, indent=pick.choice([None, 1]))
    result = greedily_redacted(text, style)
    before, after = (json.loads(each, object_pairs_hook=tuple) for each in (text, result))
    assert shape_of(after) == shape_of(before)
    assert not re.search(f"Zo[ë\\\\]|zq@|{CARD}", result)
    assert style != "mask" or len(result) == len(text)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(4))
def test_markup_keeps_its_elements_and_attributes(style, seed):
    pick = random.Random(seed)
    root = parent = ElementTree.Element("Record")
    for _ in range(12):
        attributes = {name: pick.choice(VALUES) for name in pick.sample(["id", "alt"], seed % 3)}
        child = ElementTree.SubElement(parent, pick.choice(["b", "td", "Name", "br"]), attributes)
        child.text, child.tail = pick.choices([*VALUES, None], k=2)
        parent = pick.choice([root, child])
    result = greedily_redacted(ElementTree.tostring(root, "us-ascii").decode(), style)
    after = ElementTree.fromstring(result)
    assert [(each.tag, each.keys()) for each in after.iter()] == [
        (each.tag, each.keys()) for each in root.iter()
    ]
    assert not re.search("Zo&|zq@", result)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [[], [["who", "where", "note"]]])
def test_a_table_keeps_its_cells_and_rows(style, separator, header):
    rows = [*header, ["Zoë Öz", "4 Elm St, Leeds", "7"], ["Öz", "", 'a "b"'], ["x", CARD, "1\n2"]]
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows(rows)
    result = greedily_redacted(file.getvalue(), style)
    assert [len(row) for row in csv.reader(io.StringIO(result), delimiter=separator)] == [3] * len(
        rows
    )
    assert not re.search(f"Zoë|Öz|4 Elm|{CARD}", result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,MRN,qty\n1,448812,250\n2,448813,75", "id,MRN,qty\n1,[ACCOUNT],250\n2,[ACCOUNT],75"),
        (
            'mrn,note,pin\n448812,"a, b\nc",4412\n448813,x,9911,',
            'mrn,note,pin\n[ACCOUNT],"a, b\nc",[SECRET]\n[ACCOUNT],x,[SECRET],',
        ),
        (
            "<table><tr><th>Qty</th><th><b>MRN</b></th><th>PIN</th></tr>\n"
            '<tr><td>4412000</td><td class="n">448812</td><td>9911</td></tr></table>'
            "<table><tr><td>a</td><td>448813</td></tr></table>",
            "<table><tr><th>Qty</th><th><b>MRN</b></th><th>PIN</th></tr>\n"
            '<tr><td>4412000</td><td class="n">[ACCOUNT]</td><td>[SECRET]</td></tr></table>'
            "<table><tr><td>a</td><td>448813</td></tr></table>",
        ),
        (
            '{"mrn": [\n "448812",\n "448813"\n], "sku": ["448814"], "pin": 1234}',
            '{"mrn": [\n "[ACCOUNT]",\n "[ACCOUNT]"\n], "sku": ["448814"], "pin": "[SECRET]"}',
        ),
        ('{"v": NaN, "pin": 1234}', '{"v": NaN, "pin": "[SECRET]"}'),
        ("MRN:&nbsp;448812, MRN:\n448813", "MRN:&nbsp;[ACCOUNT], MRN:\n[ACCOUNT]"),
        ("<Password>heron7</Password>", "<Password>[SECRET]</Password>"),
        ("<th>DOB</th>\n<td>1980-02-03</td>", "<th>DOB</th>\n<td>[DATE]</td>"),
        ("INFO got {'cvv': 284, 'n': 284000} ok", "INFO got {'cvv': '[SECRET]', 'n': 284000} ok"),
    ],
)
def test_the_name_of_a_column_a_tag_or_a_key_is_a_cue(text, expected):
    assert redacted(text) == expected


def test_brackets_stay_in_pairs_and_a_namespace_stays():
    assert redacted("Ann (Lee) on (212) 555-0147", PER="Ann .Lee") == "[PER] ([PER]) on [PHONE]"
    assert redacted(xml := '<a xmlns="http://example.org/ns"/>') == xml


def test_a_model_reads_the_fields_of_a_packed_record_apart():
    assert redacted("PV1|1||VOSS^KARL|M", PER="VOSS KARL") == "PV1|1||[PER]^[PER]|M"
    assert redacted("PID|1||7731||19700102") == "PID|1||[ACCOUNT]||[ACCOUNT]"


def test_hidden_keys_stay_apart():
    text = '{"a@example.org": "a@example.org", "b@example.org": 2}'
    assert json.loads(redacted(text)) == {"[EMAIL_1]": "[EMAIL]", "[EMAIL_2]": 2}


def test_json_in_a_cell_still_parses():
    text = f'''id,data\n1,"{{""pan"": {CARD}, ""note"": """"}}"'''
    [_, [_, cell]] = csv.reader(io.StringIO(redacted(text)))
    assert json.loads(cell) == {"pan": "[CARD]", "note": ""}


def test_a_key_is_hidden_only_if_it_is_found_by_itself():
    text = '{"first": "Ann", "last": "Lee", "zq@example.org": 1, "city": 2}'
    expected = '{"first": "[PER]", "last": "[PER]", "[EMAIL_1]": 1, "city": 2}'
    assert redacted(text, PER="Ann.*Lee", ADDRESS="city") == expected


def test_one_value_has_one_pseudonym_however_it_is_escaped():
    name = "Zoë O'Hara"
    spellings = [
        *(
            name,
            quote(name),
            quote(quote(name)),
            html.escape(html.escape(name)),
            json.dumps([name]),
        ),
        *(json.dumps([json.dumps([f"x\n{name}"])]), "Zo=C3=AB O'Hara", "Zoë <b>O'Ha\u200bra</b>"),
    ]
    results = [redacted(each, "pseudonym", b"key", PER=name) for each in spellings]
    assert all("Zo" not in each for each in results)
    assert len({token for each in results for token in re.findall(r"PER_\w+", each)}) == 1


def test_a_users_pattern_may_go_by_markup_and_a_link_goes_through_its_escapes():
    texts = ['<id>a7</id> <i class="x">a8</i>', "see https://example.org/my%20cv%E4%B8%AD.pdf now"]
    assert Redactor("none", pattern="ID=<id>.*</id>").redact(texts).to_pylist() == [
        '<id>[ID]</id> <i class="x">a8</i>',
        "see [URL] now",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_changes_the_hidden_characters_and_no_others(seed):
    texts = [None, *random_texts(seed), ""]
    masking = Redactor("none", style="mask", pattern=r"X=[a-e]\S* \S")
    expected = []
    for text, spans in zip(texts, masking.hidden_spans(texts).to_pylist(), strict=True):
        for span in spans or ():
            assert text[span["start"] : span["end"]] == span["text"]
            text = text[: span["start"]] + "*" * len(span["text"]) + text[span["end"] :]
        expected.append(text)
    assert masking.redact(texts).to_pylist() == expected != texts


@pytest.mark.parametrize("seed", range(3))
def test_what_is_hidden_in_a_text_does_not_depend_on_its_neighbours(seed):
    pick = random.Random(seed)
    parts = [
        *'<>"{}[],:\\\n\t ',
        '<a b="',
        "</a>",
        "<b>",
        "&lt;",
        "%22",
        "pin 1234",
        "zq@example.org",
    ]
    texts = ["".join(pick.choices(parts, k=pick.randrange(25))) for _ in range(40)]
    redact = redactor(ScriptedModel({"PER": ""})).redact
    assert redact(texts).to_pylist() == [redact([text])[0].as_py() for text in texts]


@pytest.mark.parametrize(
    "unit", ["http://a.org/x,", '["', "<a b='", "[", "](", "\\", "1 ", "pin ", "a,\n", "&amp;"]
)
def test_long_runs_hide_nothing_that_follows(unit):
    assert redacted(f"{unit * 8000}\n\nzq@example.org").endswith("\n[EMAIL]")
