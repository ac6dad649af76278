import random
import re

import numpy as np
import phonenumbers
import pytest
from stdnum import luhn

from batchner import UsageError
from batchner.finders.patterns.catalogue import BUILT_IN
from batchner.finders.patterns.pattern import Sieve
from batchner.options import PATTERNS
from tests.finders.finding import found, rules
from tests.random_text import random_texts

ALL = rules(patterns="all")
VALID = {
    "EMAIL": ["jo.o'neil+news@mail.example.co.uk", "zoë_1@bücher.de", "x" * 300 + "@example.org"],
    "URL": [
        *("https://example.org/a_(b)?c=d&e#f", "www.example.org", "example.com/in/jo"),
        *("HTTP://10.0.0.1:80/", "https://example.org/" + "é" * 500),
    ],
    "CARD": [
        *("4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004"),
        *("4111.1111.1111.1111", "4111 1111\n1111 1111", "4111  1111 1111\r\n1111"),
        *("3782 822463 10005", "4111\u00a01111\u00a01111\u00a01111"),
    ],
    "IBAN": [
        *("DE89 3704 0044 0532 0130 00", "gb82west12345698765432"),
        *("DE89 3704 0044\n0532 0130 00", "DE89\u202f3704  0044\u202f0532 0130 00"),
        *("BE68 5390 0754 7034", "FR14 2004 1010 0505 0001 3M02 606"),
    ],
    "SSN": ["536-90-4399", "536 90 4399"],
    "IP": ["192.168.0.1", "2001:db8::8a2e:370:7334", "::1", "::ffff:10.0.0.1", "1:2:3:4:5:6:7:8"],
    "PHONE": [
        "+44 20 7946 0958x12",
        *("+44 20 7946 0958", "+44 (0)20 7946 0958", "+14155552671", "(+49) 30 901820"),
        *("(212) 555-0123", "212.555.0123 x12", "1-800-555-0199", "+1 (416) 555–0123"),
        *("020 7946 0958", "01 42 68 53 00", "0033 1 42 68 53 00", "(02) 9374 4000"),
    ],
}
EXAMPLES = [(label, value) for label, values in VALID.items() for value in values]


def test_the_options_name_every_pattern():
    assert set(PATTERNS) == set(BUILT_IN) == set(VALID)


@pytest.mark.parametrize(("label", "value"), EXAMPLES)
def test_each_is_found_whole_wherever_it_stands(label, value):
    frames = [
        "{}",
        "Zoë: {}.",
        "({})",
        '<a href="{}">',
        "请看{}。",
        "'{}', then",
        "{} BIC",
        "{}\n7",
    ]
    texts = [frame.format(value) for frame in frames]
    texts += [f"{'so ' * 30}{' ' * shift}{value}{' so' * 30}" for shift in range(64)]
    for text, row in zip(texts, ALL.annotate(texts).to_pylist(), strict=True):
        assert [(text[e["start"] : e["end"]], e["label"]) for e in row] == [(value, label)], text


@pytest.mark.parametrize(
    "text",
    [
        *("4111 1111 1111 1112", "0.4111111111111111", "A4111111111111111", "1700000000006"),
        *("DE89 3704 0044 0532 0130 01", "666-90-4399", "536-00-4399", "536904399"),
        *("256.1.1.1", "1.2.3.4.5", "v1.2.3.4", "12:30:45", "Face::add", "00:1a:2b:3c:4d:5e"),
        *("+44 12", "+999 123 4567", "123-456-7890", "2125550123", "call 911", "+12.5%"),
        *("01.02.2024 10:30", "2024-01-02 10:30:00", "02134-1234", "1 234 567 890", "$1,234,567"),
        *("@handle", "jo@localhost", "and/or", "file.txt", "http://", "978-0-306-40615-7"),
    ],
)
def test_look_alikes_are_left(text):
    assert found(ALL, f"see {text} there") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111 1111 1111 1111 123 12/29", ["4111 1111 1111 1111"]),
        (
            "2024 4111 1111 1111 1111 5500 0000 0000 0004",
            ["4111 1111 1111 1111", "5500 0000 0000 0004"],
        ),
        ("Order 5123 4111 1111 1111 1111 failed", ["4111 1111 1111 1111"]),
        ("+44 20 7946 0958 / 020 7946 0959", ["+44 20 7946 0958", "020 7946 0959"]),
        ("**Phone:**\u00a02125550123 <ssn>536904399</ssn>", ["2125550123", "536904399"]),
        ("LinkedIn.com/in/jo on ASP.net/C#", ["LinkedIn.com/in/jo"]),
        ("+1 212 555 0123 24 hours", ["+1 212 555 0123"]),
        ("Phone: 2125550123, call me on 612 345 678", ["2125550123", "612 345 678"]),
        ("My SSN is 536904399", ["536904399"]),
        ("ip_10.2.3.4_log card_4111111111111111.pdf", ["10.2.3.4", "4111111111111111"]),
        (
            "_536-90-4399_ run_536_90_4399 _DE89370400440532013000",
            ["536-90-4399", "DE89370400440532013000"],
        ),
        (
            '"home_phone_number": "2125550123" social_security=536904399',
            ["2125550123", "536904399"],
        ),
        ('{"mobilePhoneNumber": "2125550123", "userSSN": 536904399}', ["2125550123", "536904399"]),
        ("Teléfono: 612 345 678, 手机：13812345678", ["612 345 678", "13812345678"]),
        ("联系电话13812345678 휴대전화번호: 01012345678", ["13812345678", "01012345678"]),
        (
            "cellphone: 2125550123 user1Phone=2125550124 Telus 4165550123",
            ["2125550123", "2125550124"],
        ),
        ("hotel 612345678, HOTEL 612345678, recall 612345678", []),
        ("+1-415-555-2671ext.12 +1 415 555 2671", ["+1-415-555-2671ext.12", "+1 415 555 2671"]),
        ("src_https://example.org/a_b", ["https://example.org/a_b"]),
        ("10.0.0.1:8080 10.0.0.2/24", ["10.0.0.1", "10.0.0.2"]),
    ],
)
def test_neighbouring_figures_and_cues(text, expected):
    assert found(ALL, text) == expected


@pytest.mark.parametrize("seed", range(3))
def test_the_sieve_changes_no_result(monkeypatch, seed):
    pick = random.Random(seed)
    fillers = ["tel", "ssn", "536904399", "2125550123", "7", "2024", "-", "é", "so " * 40, "x" * 90]
    parts = pick.choices([*(value for _, value in EXAMPLES), *fillers * 8], k=3000)
    text = "".join(part + pick.choice([" ", " ", "\n", ", ", ""]) for part in parts)
    sieved = found(ALL, text, "start", "end", "label")
    monkeypatch.setattr(Sieve, "stretches", lambda *_: (np.array([0]), np.array([len(text)])))
    assert sieved == found(ALL, text, "start", "end", "label")


def test_agrees_with_the_libraries():
    digits = [f"4{random.Random(seed).randrange(10**15):015}" for seed in range(300)]
    assert found(ALL, ", ".join(digits)) == list(filter(luhn.is_valid, digits))

    examples = map(phonenumbers.example_number, sorted(phonenumbers.SUPPORTED_REGIONS))
    personal = phonenumbers.example_number_for_type(
        "GB", phonenumbers.PhoneNumberType.PERSONAL_NUMBER
    )
    codes = sorted(phonenumbers.COUNTRY_CODES_FOR_NON_GEO_REGIONS)
    examples = [*examples, personal, *map(phonenumbers.example_number_for_non_geo_entity, codes)]
    style = phonenumbers.PhoneNumberFormat.INTERNATIONAL
    numbers = [phonenumbers.format_number(number, style) for number in examples]
    assert found(ALL, "; ".join(numbers)) == numbers


@pytest.mark.parametrize(
    "unit", ["1", "1 ", "a", "a.", "@", "a@", "+", ":", "(", "http://a(", "0-"]
)
def test_long_runs_hide_nothing_that_follows(unit):
    assert found(ALL, f"{unit * 50_000}\njo@example.org")[-1] == "jo@example.org"


@pytest.mark.parametrize("regex", [r"[a-z]+", r"^.", r"[^ ]{2}$", r"(?s)a.*e", r"[0-9]*"])
def test_a_users_pattern_equals_pythons_on_each_text(regex):
    texts = [text.rstrip("\n") for text in random_texts(0)]
    rows = rules(pattern={"X": regex}).annotate(texts).to_pylist()
    assert [[(each["start"], each["end"]) for each in row] for row in rows] == [
        [match.span() for match in re.finditer(regex, text) if match[0]] for text in texts
    ]


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert found(rules(pattern="X=(a+)+b"), "a" * 100_000 + " ab") == ["ab"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": r"ORD-\d+"}, "LABEL=REGEX"),
        ({"pattern": "X=(a"}, "--pattern X: .*missing \\)"),
        ({"pattern": r"X=\Qa@"}, "--pattern X: "),
        ({"pattern": "X=(?<=a)b"}, "look-around"),
        ({"patterns": "EMAIL,MAIL"}, "has no MAIL"),
    ],
)
def test_wrong_patterns(options, message):
    with pytest.raises(UsageError, match=message):
        rules(**options)
