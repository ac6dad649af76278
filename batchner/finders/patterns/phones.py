"""Telephone numbers, checked against the numbering plans of libphonenumber.

The plans are applied directly, as the library's own matcher is far too slow for a corpus.
"""

import re
from collections.abc import Callable
from functools import cache

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

from batchner.finders.patterns.pattern import DASH, SPACE, Pattern, after_cue

#: The countries whose numbers are found without their country code.
HOME_REGIONS = (
    *("US", "CA", "GB", "DE", "FR", "IT", "ES", "NL", "BE", "CH", "AT", "IE", "SE", "NO"),
    *("DK", "PL", "PT", "TR", "IN", "CN", "JP", "KR", "AU", "NZ", "BR", "MX", "ZA"),
)
_KINDS = ("fixed_line", "mobile", "toll_free", "premium_rate", "shared_cost", "voip", "uan")
_CUES = (
    *("tel", "telephone", "phone", "mobile", "cell", "fax", "call", "dial", "whatsapp", "sms"),
    *("tél", "téléphone", "telefon", "teléfono", "telefono", "telefone", "telefoon"),
    *("cellphone", "homephone", "workphone", "mobilephone"),
)
#: These languages may join a word to the one before it, and to the number.
_JOINED_CUE = r"(?:[电電][话話]|手[机機]|\p{Hangul}*전화)(?:号码|番号|번호)?[ \t:：]{0,5}"

_GAP = f"(?:{SPACE}?(?:{DASH}|/){SPACE}?|{SPACE}|\\.)"
_SEVEN_OR_MORE = rf"\(?\d(?:(?:{_GAP}|{SPACE}?\(|\){_GAP}?)?\d){{6,16}}"
_END = rf"(?:{SPACE}?(?i:x|ext\.?){SPACE}?\d{{1,6}})?\b"

_NUMBER = re.compile(r"[(+\d][^a-zA-Z]*\d")
_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"\d\d([./-])\d\d\1(?:\d\d){1,2}(?:\s|$)")


def _phone(
    layout: str,
    signs: tuple[str, ...],
    fewest: int,
    is_valid: Callable[[str], bool],
    joiners: str = ".-",
) -> Pattern:
    def check(match: str) -> tuple[int, int] | None:
        """The longest valid beginning of the number, since other figures may follow it."""
        number = _NUMBER.search(match)
        if not number or _DATE.match(number[0]):
            return None
        groups = list(_DIGITS.finditer(match, *number.span()))
        digits, end = "".join([group[0] for group in groups]), len(match)
        while len(digits) >= fewest:
            if is_valid(digits):
                return number.start(), end
            digits = digits.removesuffix(groups.pop()[0])
            end = groups[-1].end() if groups else 0
        return None

    return Pattern(f"(?:{layout}){_END}", signs, fewest, check, joiners)


def _is_international(digits: str) -> bool:
    digits = digits.removeprefix("00")
    return any(_country_plan(digits[:size]).fullmatch(digits, size) for size in (1, 2, 3))


def _is_north_american(digits: str) -> bool:
    return bool(_country_plan("1").fullmatch(digits))


def _is_national(digits: str) -> bool:
    return bool(_plan(HOME_REGIONS).fullmatch(digits))


@cache
def _country_plan(code: str) -> re.Pattern[str]:
    return _plan(COUNTRY_CODE_TO_REGION_CODE.get(int(code), ()))


@cache
def _plan(regions: tuple[str, ...]) -> re.Pattern[str]:
    """All the national numbers of these regions, with or without their trunk prefix."""
    plans = []
    for metadata in filter(None, map(PhoneMetadata.metadata_for_region, regions)):
        kinds = filter(None, (getattr(metadata, kind) for kind in _KINDS))
        numbers = filter(None, (kind.national_number_pattern for kind in kinds))
        plans.append(f"(?:{metadata.national_prefix or ''})?(?:{'|'.join(numbers)})")
    return re.compile("|".join(plans) or "(?!)")


#: Nearly any digits are valid after a zero somewhere, so those must stand apart from others.
_APART = " .-/:"
_NORTH_AMERICAN_AREA = rf"(?:\b1{_GAP}?)?(?:\([2-9]\d\d\){_GAP}?|\b[2-9]\d\d{_GAP})"
_AREA_WITH_ZERO = rf"(?:\(0[1-9]\d{{0,4}}\){_GAP}?|\b0[1-9]\d{{0,4}}{_GAP})"

PHONES = [
    _phone(
        rf"\+{SPACE}?{_SEVEN_OR_MORE}|\(\+\d{{1,3}}\){_GAP}?{_SEVEN_OR_MORE}",
        ("+N9", "+00N", "+_9", "+9_999", "+9__9", "+9___9"),
        7,
        _is_international,
    ),
    _phone(
        rf"\b00[1-9]\d{{0,2}}{_GAP}{_SEVEN_OR_MORE}",
        ("_00N_", "_00N9_", "_00N99_"),
        10,
        _is_international,
        _APART,
    ),
    _phone(
        rf"{_NORTH_AMERICAN_AREA}\d{{3}}{_GAP}\d{{4}}",
        ("_999_9999", "_999__9999", "_999___9999"),
        10,
        _is_north_american,
    ),
    _phone(
        rf"{_AREA_WITH_ZERO}\d\d(?:(?:{SPACE}|{DASH}|\.)?\d){{3,9}}",
        ("_0N",),
        10,
        _is_national,
        _APART,
    ),
    _phone(f"(?:{after_cue(_CUES)}|{_JOINED_CUE}){_SEVEN_OR_MORE}", ("9",), 7, _is_national),
]
