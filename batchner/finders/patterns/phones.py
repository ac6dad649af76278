"""Telephone numbers, checked against the numbering plans of libphonenumber.

The plans are applied directly, as the library's own matcher is far too slow for a corpus.
"""

import re
from collections.abc import Callable
from functools import cache

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

from batchner.finders.patterns.pattern import DASH, DIGITS, SPACE, Pattern, after_cue

#: The countries whose numbers are found without their country code.
HOME_REGIONS = (
    *("US", "CA", "GB", "DE", "FR", "IT", "ES", "NL", "BE", "CH", "AT", "IE", "SE", "NO"),
    *("DK", "PL", "PT", "TR", "IN", "CN", "JP", "KR", "AU", "NZ", "BR", "MX", "ZA"),
)
_KINDS = ("fixed_line", "mobile", "toll_free", "premium_rate", "shared_cost", "voip", "uan")
_FEWEST_DIGITS = 7
#: Shorter groupings with a leading zero are more often dates and postcodes.
_FEWEST_DIGITS_AFTER_ZERO = 10

_CUE = after_cue("tel|telephone|telefon|tél|phone|mobile|cell|fax|call|dial|whatsapp|sms")
_GAP = f"(?:{SPACE}?(?:{DASH}|/){SPACE}?|{SPACE}|\\.)"
_GROUPS = rf"\d+(?:{_GAP}\d+|{_GAP}?\(\d{{1,5}}\){_GAP}?\d+){{0,6}}"
_LAYOUTS = (
    rf"(?:\+{SPACE}?|\(\+\d{{1,3}}\){_GAP}?|\b00[1-9]\d{{0,2}}{_GAP}(?:\(0\){_GAP}?)?){_GROUPS}",
    rf"(?:\b1{_GAP}?)?(?:\([2-9]\d\d\){_GAP}?|\b[2-9]\d\d{_GAP})\d{{3}}{_GAP}\d{{4}}",
    rf"(?:\(0[1-9]\d{{0,4}}\){_GAP}?|\b0[1-9]\d{{0,4}}{_GAP})\d\d+(?:{_GAP}\d\d+){{0,3}}",
    rf"{_CUE}(?:\(\d{{1,5}}\){_GAP}?)?{_GROUPS}",
)
_EXTENSION = rf"(?:{SPACE}?(?i:x|ext\.?){SPACE}?\d{{1,6}})?"

_NUMBER = re.compile(r"[(+\d][^a-zA-Z]*\d")
_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"\d\d([./-])\d\d\1(?:\d\d){1,2}(?:\s|$)")


def _check(match: str) -> tuple[int, int] | None:
    """The longest valid beginning of the number, since other figures may follow it."""
    number = _NUMBER.search(match)
    if not number or _DATE.match(number[0]):
        return None
    digits = "".join(_DIGITS.findall(number[0]))
    if len(digits) < _FEWEST_DIGITS:
        return None
    is_valid = _plan_for(number[0], has_cue=number.start() > 0)
    if is_valid(digits):
        return number.start(), len(match)
    for group in reversed(list(_DIGITS.finditer(number[0]))):
        if len(digits) >= _FEWEST_DIGITS and is_valid(digits):
            return number.start(), number.start() + group.end()
        digits = digits[: -len(group[0])]
    return None


def _plan_for(number: str, has_cue: bool) -> Callable[[str], object]:
    if number.startswith(("+", "(+", "00")):
        return _is_international
    if has_cue:
        return _plan(HOME_REGIONS).fullmatch
    if number.startswith(("0", "(0")):
        return _is_national_with_zero
    return _country_plan("1").fullmatch


def _is_international(digits: str) -> bool:
    digits = digits.removeprefix("00")
    return any(_country_plan(digits[:size]).fullmatch(digits, size) for size in (1, 2, 3))


def _is_national_with_zero(digits: str) -> bool:
    is_long = len(digits) >= _FEWEST_DIGITS_AFTER_ZERO
    return is_long and bool(_plan(HOME_REGIONS).fullmatch(digits))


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


PHONE = Pattern(rf"(?:{'|'.join(_LAYOUTS)}){_EXTENSION}\b", DIGITS, _FEWEST_DIGITS, _check, ".-")
