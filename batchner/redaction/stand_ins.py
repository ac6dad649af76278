"""Natural stand-ins for hidden values, from Faker."""

import re
import string
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import cache
from importlib import import_module

from faker import Faker

from batchner.finders.names import PERSON
from batchner.redaction.options import token_of
from batchner.redaction.recurrence import forms_of

#: Stand-ins are names of the first few. The others only tell given names from surnames.
_ENGLISH = ("en_US", "en_GB", "en_IE", "en_NZ")
_LOCALES = (*_ENGLISH, "en_IN", "de_DE", "es_ES", "fr_FR", "it_IT", "nl_NL", "pl_PL", "sv_SE")
_WOMEN, _MEN, _SURNAMES = "first_names_female", "first_names_male", "last_names"
_POSSESSIVE = re.compile(r"['’][sS]$")
#: Nothing that is syntax in JSON, HTML or a table.
_UNSAFE = re.compile(r"[^\w .@:/+-]")
_MOST_DRAWS = 50


class StandIns:
    """With a key, a stand-in depends on the value alone. Without, on all of its row but that."""

    def __init__(self, key: bytes | None) -> None:
        self._key, self._faker = key, Faker("en_US")

    def for_row(self, values: Sequence[tuple[str, str]], seed: bytes) -> list[str | None]:
        """For each type and text. Names come word by word. None where there is no stand-in."""
        plain = [_plain(_POSSESSIVE.sub("", text)) for _, text in values]
        chosen: dict[tuple[str, str], str | None] = {}
        taken = set(plain)
        stand_ins = []
        for (kind, text), value in zip(values, plain, strict=True):
            if (kind, value) not in chosen:
                if self._key:
                    new = self._drawn(kind, text, token_of(f"{kind}:{value}", self._key), {value})
                else:
                    new = self._drawn(kind, text, f"{seed.hex()}:{len(chosen)}", taken)
                chosen[kind, value] = new
                taken.add(_plain(new or ""))
            new = chosen[kind, value]
            stand_ins.append(_spelt_like(text, new) if new and kind == PERSON else new)
        return stand_ins

    def _drawn(self, kind: str, text: str, seed: str, taken: set[str]) -> str | None:
        self._faker.seed_instance(seed)
        for _ in range(_MOST_DRAWS if kind in _MAKERS else 0):
            new = _UNSAFE.sub("", _MAKERS[kind](self._faker, text))
            if _plain(new) not in taken:
                return new
        return None


def _plain(text: str) -> str:
    return forms_of(text)[0]


def _spelt_like(word: str, new: str) -> str:
    new = new.upper() if word.isupper() else new.lower() if word.islower() else new
    return f"{new}’{word[-1]}" if _POSSESSIVE.search(word) else new


def _name(faker: Faker, word: str) -> str:
    plain = _plain(_POSSESSIVE.sub("", word))
    if len(plain) == 1 and plain.isascii():
        return faker.random_uppercase_letter()
    return faker.random.choice(_names(_kinds_of_names().get(plain, _SURNAMES), _ENGLISH))


@cache
def _kinds_of_names() -> dict[str, str]:
    """A later entry wins, so Andrea is a woman's name."""
    order = ((_MEN, _LOCALES), (_WOMEN, _LOCALES), (_MEN, _ENGLISH[:1]), (_WOMEN, _ENGLISH[:1]))
    return {_plain(name): kind for kind, locales in order for name in _names(kind, locales)}


@cache
def _names(kind: str, locales: tuple[str, ...]) -> list[str]:
    providers = (import_module(f"faker.providers.person.{each}").Provider for each in locales)
    names = {name for provider in providers for name in getattr(provider, kind)}
    is_fit = str.isascii if locales == _ENGLISH else str.isalpha
    return sorted(name for name in names if name.isalpha() and len(name) > 2 and is_fit(name))


def _same_shape(faker: Faker, text: str) -> str:
    return faker.bothify(re.sub(r"\d", "#", re.sub(r"[^\W\d_]", "?", text)), string.ascii_uppercase)


def _address(faker: Faker, text: str) -> str:
    """A cell or a line may hold only the postcode or the town."""
    if not re.search(r"[^\W\d]{3}", text):
        return _same_shape(faker, text)
    if re.fullmatch(r"\D+(?:\d{5}|\d+ \d[A-Z]{2})", text):
        return f"{faker.city()} {faker.postcode()}"
    return faker.street_address() if re.search(r"\d", text) else faker.city()


def _card(faker: Faker, text: str) -> str:
    """It may be only the last four digits."""
    return faker.credit_card_number("visa16") if len(text) > 4 else _same_shape(faker, text)


def _date(faker: Faker, text: str) -> str:
    """Faker's own dates depend on the day that it is asked."""
    day = date(1950, 1, 1) + timedelta(faker.random_int(0, 70 * 365))
    if text.isdigit() and len(text) == 4:
        return str(day.year)
    return f"{day.day} {day:%B %Y}" if re.search(r"[^\W\d]{3}", text) else day.isoformat()


_MAKERS: dict[str, Callable[[Faker, str], str]] = {
    PERSON: _name,
    "ADDRESS": _address,
    "DATE": _date,
    "ACCOUNT": _same_shape,
    "LOC": lambda faker, _: faker.city(),
    "ORG": lambda faker, _: faker.company(),
    "USER": lambda faker, _: faker.user_name(),
    "CARD": _card,
    "IBAN": lambda faker, _: faker.iban(),
    "SSN": lambda faker, _: faker.ssn(),
    "MAC": lambda faker, _: faker.mac_address(),
    # These reach nobody.
    "EMAIL": lambda faker, _: faker.safe_email(),
    "PHONE": lambda faker, _: faker.numerify("$##-555-01##"),
    "URL": lambda faker, _: (
        f"https://{faker.safe_domain_name()}/{faker.lexify('????????').lower()}"
    ),
    "IP": lambda faker, _: faker.ipv4_private(),
}
