"""The built-in patterns. Each regex gives the layout, and its check the rest."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata
from stdnum import luhn, numdb
from stdnum.iso7064 import mod_97_10
from stdnum.us import ssn

from batchner.finders.patterns.pattern import Pattern

SPACE = r"[ \x{A0}\x{2009}\x{202F}]"
DASH = r"[\-\x{2010}-\x{2013}]"
_GAP = f"(?:{SPACE}|{DASH})"
# Scripts without spaces are left out: nothing would tell an address from the sentence around it.
_ALPHANUMERIC = r"0-9A-Za-z\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{24F}\x{300}-\x{52F}\x{1E00}-\x{1EFF}"
_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|0?\d\d?)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_ISSUER = r"(?:[3-6]\d{3}|2[2-7]\d\d|1800|2131)"
_NOT_DIGITS = re.compile(r"\D+")
_GROUPS_OF_FOUR = itemgetter(*(slice(start, start + 4) for start in range(0, 20, 4)))
_luhn_sum = cache(luhn.checksum)

#: The countries whose numbers are found without their country code.
HOME_REGIONS = (
    *("US", "CA", "GB", "DE", "FR", "IT", "ES", "NL", "BE", "CH", "AT", "IE", "SE", "NO"),
    *("DK", "PL", "PT", "TR", "IN", "CN", "JP", "KR", "AU", "NZ", "BR", "MX", "ZA"),
)
_KINDS_OF_LINE = (
    *("fixed_line", "mobile", "toll_free", "premium_rate", "shared_cost", "voip", "uan"),
    *("personal_number", "pager", "voicemail"),
)
_PHONE_CUES = (
    *("tel", "telephone", "phone", "mobile", "cell", "fax", "call", "dial", "whatsapp", "sms"),
    *("tél", "téléphone", "telefon", "teléfono", "telefono", "telefone", "telefoon"),
    *("cellphone", "homephone", "workphone", "mobilephone"),
)
#: These languages may join a word to the one before it, and to the number.
_JOINED_CUE = r"(?:[电電][话話]|手[机機]|\p{Hangul}*전화)(?:号码|番号|번호)?[ \t:：]{0,5}"

_PHONE_GAP = f"(?:{SPACE}?(?:{DASH}|/){SPACE}?|{SPACE}|\\.)"
_SEVEN_OR_MORE = rf"\(?\d(?:(?:{_PHONE_GAP}|{SPACE}?\(|\){_PHONE_GAP}?)?\d){{6,16}}"
_END = rf"(?:{SPACE}?(?i:x|ext\.?){SPACE}?\d{{1,6}})?\b"

_NUMBER = re.compile(r"[(+\d][^a-zA-Z]*\d")
_DIGITS = re.compile(r"\d+")
_DATE = re.compile(r"\d\d([./-])\d\d\1(?:\d\d){1,2}(?:\s|$)")
#: Nearly any digits are valid after a zero somewhere, so those must stand apart from others.
_APART = " .-/:"
_NORTH_AMERICAN_AREA = (
    rf"(?:\b1{_PHONE_GAP}?)?(?:\([2-9]\d\d\){_PHONE_GAP}?|\b[2-9]\d\d{_PHONE_GAP})"
)
_AREA_WITH_ZERO = rf"(?:\(0[1-9]\d{{0,4}}\){_PHONE_GAP}?|\b0[1-9]\d{{0,4}}{_PHONE_GAP})"


def _after_cue(cues: Sequence[str]) -> str:
    """Bare digits could be anything. They count after a word such as "phone" on the same line."""
    alone = "|".join(cues)
    in_camel_case = f"[A-Za-z0-9]*[a-z0-9](?:{alone.title()}|{alone.upper()})"
    fillers = r"(?i:[ \t.]*(?:number|no|nr)|[ \t.]+(?:is|me|us|on|at|to)){0,3}"
    return rf"(?:(?i:{alone})|{in_camel_case}){fillers}(?:{SPACE}|[\t.:：=#\"'*>|]){{1,6}}"


def _email() -> Pattern:
    mailbox = rf"[{_ALPHANUMERIC}_%+\-]+(?:[.'’][{_ALPHANUMERIC}_%+\-]+)*"
    ending = r"(?:xn--[a-z0-9]+|[A-Za-z]{2,}|[\x{430}-\x{44F}]{2,})"
    return Pattern(rf"{mailbox}@(?:[{_ALPHANUMERIC}\-]+\.)+{ending}", ("@",), is_number=False)


def _url() -> Pattern:
    """Punctuation at the end belongs to the sentence, and so does a bracket without its pair."""
    last = rf"[{_ALPHANUMERIC}/#=&%+~$@_\-]"
    inner = rf"(?:{last}|[.,;:!?'*|])"
    bracketed = rf"\({inner}*\)|\[{inner}*\]"
    rest = f"(?:{inner}|{bracketed})*(?:{last}|{bracketed})"
    # LinkedIn.com/in/ada is a link, and ASP.net/C# is none.
    bare_host = r"(?:[A-Za-z0-9\-]*[a-z0-9]\.)+(?:com|org|net|edu|gov|io|ly|me|co|uk|de|fr|eu)/"
    opening = rf"(?i:(?:https?|s?ftp)://|\bwww\.)|\b{bare_host}"
    signs = ("://", "www.", ".AA/", ".AAA/")
    return Pattern(f"(?:{opening}){rest}", signs, is_number=False)


def _card() -> Pattern:
    fours = rf"(?:{_GAP}\d{{4}}){{2}}{_GAP}(?:\d{{4}}(?:{_GAP}\d{{3}})?|\d{{1,3}})"
    amex = rf"{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
    signs = ("999999999999", "9999_9999_9999", "9999_999999_9999")
    return Pattern(rf"\b{_ISSUER}(?:\d{{8,15}}|{fours}|{amex})\b", signs, 12, _check_card, ".-")


def _loose_card() -> Pattern:
    """Wrapped, or with dots. As a pattern apart, it cannot swallow the start of a tidy number."""
    regex = rf"\b{_ISSUER}(?:(?:{SPACE}?\r?\n|{SPACE}{{1,2}}|\.)\d{{4}}){{3}}\b"
    signs = ("9999.9999.9999", "9999\n9999", "9999__9999", "9999_\r\n9999")
    return Pattern(regex, signs, 16, _check_card, ".-")


def _check_card(match: str) -> tuple[int, int] | None:
    digits = match if match.isdigit() else _NOT_DIGITS.sub("", match)
    # Luhn's sum is that of its groups of four, and the library is asked once for each of those.
    if sum(map(_luhn_sum, _GROUPS_OF_FOUR(digits.zfill(20)))) % 10 == 0:
        return 0, len(match)
    # A fifth group may be the security code.
    has_fifth_group = len(match) - len(digits) == 4 and len(digits) > 16
    return _check_card(match[:-4]) if has_fifth_group else None


def _iban() -> Pattern:
    """Each country has its length, which tells where a number in groups ends."""
    countries = defaultdict(list)
    for _, country, _, facts, _ in numdb.get("iban").prefixes:
        countries[sum(map(int, re.findall(r"\d+", facts["bban"])))].append(country)
    layouts = (
        rf"(?i:{'|'.join(codes)})\d\d(?:(?:{SPACE}{{1,2}}|-|\r?\n)?[0-9A-Za-z]){{{length}}}"
        for length, codes in countries.items()
    )
    return Pattern(rf"\b(?:{'|'.join(layouts)})\b", ("AA99",), 7, _check_iban)


def _check_iban(match: str) -> tuple[int, int] | None:
    number = re.sub(r"\W", "", match).upper()
    return (0, len(match)) if mod_97_10.is_valid(number[4:] + number[:4]) else None


def _ipv4() -> Pattern:
    return Pattern(rf"\b{_IPV4}\b", (".9.", ".99.", ".999."), 4, joiners=".")


def _ipv6() -> Pattern:
    group = "[0-9A-Fa-f]{1,4}"
    groups = f"{group}(?::{group})*"
    in_full = rf"\b(?:{group}:){{7}}{group}\b"
    shortened = rf"(?:\b{groups})?::(?:(?:{group}:)*{_IPV4}|{groups})\b|\b{group}:{groups}::"
    signs = ("::", ":X:", ":XX:XX:", ":XXX:", ":XXXX:")
    return Pattern(f"{in_full}|{shortened}", signs, 0, _check_ipv6, ".")


def _check_ipv6(match: str) -> tuple[int, int] | None:
    try:
        ipaddress.IPv6Address(match)
    except ValueError:
        return None
    # Without a digit it is program code, such as "Face::add".
    return None if _NOT_DIGITS.fullmatch(match) else (0, len(match))


def _ssn() -> Pattern:
    grouped = "|".join(rf"\b\d{{3}}{gap}\d\d{gap}\d{{4}}" for gap in (DASH, SPACE))
    bare = _after_cue(["ssn", "social[ \t]?security"]) + r"\d{9}"
    return Pattern(rf"(?:{grouped}|{bare})\b", ("999_99_9999", "999999999"), 9, _check_ssn, ".-")


def _check_ssn(match: str) -> tuple[int, int] | None:
    cue = _NOT_DIGITS.match(match)
    is_valid = ssn.is_valid(_NOT_DIGITS.sub("", match))
    return (cue.end() if cue else 0, len(match)) if is_valid else None


def _phones() -> list[Pattern]:
    return [
        _phone(
            rf"\+{SPACE}?{_SEVEN_OR_MORE}|\(\+\d{{1,3}}\){_PHONE_GAP}?{_SEVEN_OR_MORE}",
            ("+N9", "+00N", "+_9", "+9_999", "+9__9", "+9___9"),
            7,
            _is_international,
        ),
        _phone(
            rf"\b00[1-9]\d{{0,2}}{_PHONE_GAP}{_SEVEN_OR_MORE}",
            ("_00N_", "_00N9_", "_00N99_"),
            10,
            _is_international,
            _APART,
        ),
        _phone(
            rf"{_NORTH_AMERICAN_AREA}\d{{3}}{_PHONE_GAP}\d{{4}}",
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
        _phone(
            f"(?:{_after_cue(_PHONE_CUES)}|{_JOINED_CUE}){_SEVEN_OR_MORE}", ("9",), 7, _is_national
        ),
    ]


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
    return bool(_home_plan().fullmatch(digits))


@cache
def _country_plan(code: str) -> re.Pattern[str]:
    """Some codes, such as 800 and those of satellite telephones, belong to no region."""
    regions = map(PhoneMetadata.metadata_for_region, COUNTRY_CODE_TO_REGION_CODE.get(int(code), ()))
    return _plan([*regions, PhoneMetadata.metadata_for_nongeo_region(int(code))])


@cache
def _home_plan() -> re.Pattern[str]:
    return _plan(map(PhoneMetadata.metadata_for_region, HOME_REGIONS))


def _plan(regions: Iterable[PhoneMetadata | None]) -> re.Pattern[str]:
    """All the national numbers of these regions, with or without their trunk prefix.

    The plans of libphonenumber are applied directly, as its own matcher is far too slow.
    """
    plans = []
    for metadata in filter(None, regions):
        kinds = filter(None, (getattr(metadata, kind) for kind in _KINDS_OF_LINE))
        numbers = filter(None, (kind.national_number_pattern for kind in kinds))
        plans.append(f"(?:{metadata.national_prefix or ''})?(?:{'|'.join(numbers)})")
    return re.compile("|".join(plans) or "(?!)")


#: Of two that match the same stretch, the earlier wins.
BUILT_IN = {
    "EMAIL": [_email()],
    "URL": [_url()],
    "IBAN": [_iban()],
    "CARD": [_card(), _loose_card()],
    "SSN": [_ssn()],
    "IP": [_ipv4(), _ipv6()],
    "PHONE": _phones(),
}
