"""The built-in patterns. Each regex gives the layout, and its check the rest."""

import ipaddress
import re
from collections import defaultdict
from functools import cache
from operator import itemgetter

from stdnum import luhn, numdb
from stdnum.iso7064 import mod_97_10
from stdnum.us import ssn

from batchner.finders.patterns.pattern import DASH, SPACE, Pattern, after_cue
from batchner.finders.patterns.phones import PHONES

_GAP = f"(?:{SPACE}|{DASH})"
# Scripts without spaces are left out: nothing would tell an address from the sentence around it.
_ALPHANUMERIC = r"0-9A-Za-z\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{24F}\x{300}-\x{52F}\x{1E00}-\x{1EFF}"
_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|0?\d\d?)"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_ISSUER = r"(?:[3-6]\d{3}|2[2-7]\d\d|1800|2131)"
_NOT_DIGITS = re.compile(r"\D+")
_GROUPS_OF_FOUR = itemgetter(*(slice(start, start + 4) for start in range(0, 20, 4)))
_luhn_sum = cache(luhn.checksum)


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
    bare = after_cue(["ssn", "social[ \t]?security"]) + r"\d{9}"
    return Pattern(rf"(?:{grouped}|{bare})\b", ("999_99_9999", "999999999"), 9, _check_ssn, ".-")


def _check_ssn(match: str) -> tuple[int, int] | None:
    cue = _NOT_DIGITS.match(match)
    is_valid = ssn.is_valid(_NOT_DIGITS.sub("", match))
    return (cue.end() if cue else 0, len(match)) if is_valid else None


#: Of two that match the same stretch, the earlier wins.
BUILT_IN = {
    "EMAIL": [_email()],
    "URL": [_url()],
    "IBAN": [_iban()],
    "CARD": [_card(), _loose_card()],
    "SSN": [_ssn()],
    "IP": [_ipv4(), _ipv6()],
    "PHONE": PHONES,
}
