"""What a caller may choose about tagging. Importing this is cheap."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from batchner.errors import UsageError
from batchner.startup import expanded

DEFAULT_MODEL = "dslim/bert-base-NER"
NO_MODEL = "none"
#: In place of a language: all that no model is given for by name.
OTHER_LANGUAGES = "other"
LANGUAGE_COLUMN = "language"
PATTERNS = ("EMAIL", "PHONE", "CARD", "IBAN", "IP", "URL", "SSN")
DEFAULT_PART_ROWS = 100_000
#: The text annotated at once: enough to fill a large GPU's batches several times over.
BUFFER_BYTES = 1 << 20

#: Precisions that change some results, and so report how many.
LOSSY_PRECISIONS = ("int8", "fp8")

CHOICES = {
    "reading": ("auto", "raw", "words"),
    "aggregation": ("auto", "first", "simple", "average", "max", "token"),
    "decode": ("viterbi", "argmax"),
    "scheme": ("auto", "iob1", "iob2", "mixed", "io", "bioes", "bilou"),
    "precision": ("auto", "fp32", "bf16", "fp16", "int8", "fp8"),
}
#: The options that cannot hold for several models, each with its value when it is not given.
_OF_THE_FIRST_MODEL: dict[str, Any] = {
    "revision": None,
    "labels": None,
    "scheme": "auto",
    "draft": None,
    "words": False,
}
_MODEL_FOR_LANGUAGES = re.compile(r"([a-z][a-z,_ -]*)=(.*)", re.IGNORECASE)
_LANGUAGE = re.compile(rf"[a-z]{{2,3}}|{OTHER_LANGUAGES}")


class ModelDefaults(msgspec.Struct, frozen=True):
    """What "auto" means for one model. It is settled once for a job, and recorded."""

    scheme: str
    reading: str
    aggregation: str
    window: int
    clean: bool = True
    #: The steps of cleaning that suit the model.
    cleaning: tuple[str, ...] = ()
    #: The types whose entities open with I-, for the scheme "mixed".
    iob1_types: tuple[str, ...] = ()
    #: Whether the aggregation "auto" parts a name or a word only where the model is sure.
    prefers_words: bool = False
    #: That of the aggregation "auto". None for the checkpoint's own.
    word_rule: str | None = None
    min_score: float = 0.0
    #: For a model that is asked for types by name, their order in its prompt.
    types: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    """The options of `Annotator`, named as on the command line. None and "auto" mean: decide."""

    #: A tuple only for several models. One that is given as de=NAME is kept as NAME.
    model: str | tuple[str, ...] = DEFAULT_MODEL
    revision: str | None = None
    labels: Mapping[str, str] | None = None
    reading: str = "auto"
    clean: bool | None = None
    aggregation: str = "auto"
    decode: str = "viterbi"
    scheme: str = "auto"
    words: bool = False
    #: In the caller's order, which moves the scores of a model that is asked for them by name.
    types: tuple[str, ...] | None = None
    min_score: float | None = None
    window: int | None = None
    overlap: int | None = None
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    draft: str | None = None
    terms: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    #: Each as LABEL=REGEX.
    pattern: tuple[str, ...] = ()
    names: bool = False
    #: For each model, the languages that it was given for, as "de,nl", or "" for every row.
    #: Empty if none was given for any.
    languages: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"--{name} is {value!r}. Use one of {', '.join(choices)}.")
        for name in ("window", "overlap"):
            if not isinstance(value := getattr(self, name), Integral | None):
                raise UsageError(f"--{name} is {value!r}. Give a whole number of tokens.")
        if self.threads is not None and not (isinstance(self.threads, int) and self.threads > 0):
            raise UsageError(f"--threads is {self.threads!r}. Give a whole number, 1 or more.")
        score: object = self.min_score
        if score is not None and not (isinstance(score, Real) and 0 <= float(score) <= 1):
            raise UsageError(f"--min-score is {score!r}. Scores lie between 0 and 1.")
        if isinstance(self.terms, Mapping):
            raise UsageError("--terms takes the paths of CSV files. Write the terms to one.")
        if self.overlap is not None and self.overlap < 0:
            raise UsageError(f"--overlap is {self.overlap}. Give a number of tokens, 0 or more.")
        _check_device(self.device)
        if not isinstance(self.revision, str | None):
            raise UsageError(f"--revision is {self.revision!r}. Give it as a string.")
        for name in ("clean", "words", "names"):
            # A string such as "false" would count as true.
            if (value := getattr(self, name)) not in (True, False, None):
                raise UsageError(f"--{name} is {value!r}. Give True or False.")

        # One spelling for each choice, so that equal jobs compare equal.
        models = _languages_by_model(self.model, self.languages)
        object.__setattr__(self, "model", _one_or_several(list(models)))
        object.__setattr__(self, "languages", (*models.values(),) if any(models.values()) else ())
        object.__setattr__(self, "terms", _strings("terms", self.terms))
        object.__setattr__(self, "patterns", _pattern_names(self.patterns))
        object.__setattr__(self, "pattern", _labelled_patterns(self.pattern))
        object.__setattr__(self, "draft", self.draft and _string("draft", self.draft))
        object.__setattr__(self, "types", _type_names(self.types))
        if self.aggregation == "simple":
            object.__setattr__(self, "aggregation", "first")
        if self.labels is not None:
            object.__setattr__(self, "labels", _labels_by_text_key(self.labels))
        if not self.models:
            self._check_rules_alone()
            object.__setattr__(self, "min_score", self.min_score or 0.0)

    def _check_rules_alone(self) -> None:
        if not (self.terms or self.patterns or self.pattern):
            raise UsageError(
                "--model none leaves nothing to find with. Add --terms, --patterns or --pattern."
            )
        for name, unset in _OF_THE_FIRST_MODEL.items():
            if getattr(self, name) != unset:
                raise UsageError(f"--{name} needs a model. Drop it, or drop --model none.")

    @property
    def models(self) -> tuple[str, ...]:
        if isinstance(self.model, str):
            return () if self.model == NO_MODEL else (self.model,)
        return self.model

    def each_model(self) -> list["Options"]:
        """The options for each model alone. By language, any may be the first to read a row."""
        of_later_ones: dict[str, Any] = _OF_THE_FIRST_MODEL | {
            "words": self.words and bool(self.languages)
        }
        return [
            replace(
                self,
                model=model,
                languages=self.languages[number : number + 1],
                **(of_later_ones if number else {}),
            )
            for number, model in enumerate(self.models)
        ]

    def with_defaults(self, defaults: ModelDefaults) -> "Options":
        """The options in force for a model. An `overlap` of None means whole sentences."""
        settled = {
            name: getattr(defaults, name)
            for name in ("scheme", "reading", "aggregation", "window", "clean", "min_score")
            if getattr(self, name) in (None, "auto")
        }
        options = replace(self, **settled)
        if options.overlap is None and not options.clean:
            return replace(options, overlap=default_overlap(options.window or defaults.window))
        return options


def default_overlap(window: int) -> int:
    return window // 8


def _check_device(device: object) -> None:
    if isinstance(device, Integral):
        # transformers' pipeline() numbers the GPUs from 0, and calls the CPU -1.
        name = "cpu" if int(device) < 0 else f"cuda:{int(device)}"
        raise UsageError(f'--device is {device!r}. Give its name instead: device="{name}".')
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise UsageError(f'--device is {device!r}. Use "auto", "cpu", "cuda" or "cuda:N".')


def _string(option: str, given: object) -> str:
    if not isinstance(given, str | PathLike):
        raise UsageError(
            f"--{option} has a value of type {type(given).__name__}. Give it as a string."
        )
    return str(given)


def _strings(option: str, given: Any) -> tuple[str, ...]:
    """None, one or several, as a tuple without repeats."""
    if isinstance(given, str | bytes | PathLike) or not isinstance(given, Iterable):
        given = [] if given is None else [given]
    return tuple(dict.fromkeys(_string(option, each) for each in given))


def _languages_by_model(given: Any, settled: Any) -> dict[str, str]:
    """`settled` is what an earlier `Options` made of the same models."""
    if isinstance(given, Mapping):
        given = [f"{language}={_string('model', name)}" for language, name in given.items()]
    written = _strings("model", given)
    if settled:
        if not (isinstance(settled, tuple) and len(settled) == len(written)):
            raise UsageError("--languages cannot be given. Name each with its model: de=MODEL.")
        return dict(zip(written, settled, strict=True))

    languages: dict[str, set[str]] = {}
    first_spellings: dict[str, str] = {}
    for codes, name in map(_languages_and_model, written):
        spelling = first_spellings.setdefault(absolute(name), name)
        languages.setdefault(spelling, set()).update(codes)
    return {
        name: "" if "" in codes else ",".join(sorted(codes)) for name, codes in languages.items()
    }


def _languages_and_model(written: str) -> tuple[list[str], str]:
    match = _MODEL_FOR_LANGUAGES.fullmatch(written)
    # A run's folder may well be called lr=3e-5.
    if not match or Path(written).is_dir():
        return [""], NO_MODEL if written.lower() == NO_MODEL else written
    codes, name = [code.strip() for code in match[1].lower().split(",")], match[2]
    if not all(map(_LANGUAGE.fullmatch, codes)):
        raise UsageError(
            f"--model {written} is no folder, and {match[1]!r} is no language's code. Give its two "
            f"letters alone, as in pt=MODEL, or {OTHER_LANGUAGES}=MODEL."
        )
    if name.lower() in ("", NO_MODEL):
        raise UsageError(f"--model {written} names no model. Name one, or leave it out.")
    return codes, name


def absolute(name: str) -> str:
    """The one spelling of a file or folder. Hub names and URLs stay as they are."""
    path = expanded(name)
    return str(path.resolve()) if path.exists() else name


def _one_or_several(models: list[str]) -> str | tuple[str, ...]:
    if len(models) < 2:
        return models[0] if models else NO_MODEL
    if NO_MODEL in models:
        raise UsageError("--model none means no model at all. Drop it, or drop the others.")
    return tuple(models)


def _pattern_names(given: Any) -> tuple[str, ...]:
    written = {name.strip() for each in _strings("patterns", given) for name in each.split(",")}
    names = {name.upper() for name in written}
    if unknown := [name for name in written if name.upper() not in (*PATTERNS, "ALL", "NONE", "")]:
        raise UsageError(
            f"--patterns has no {', '.join(sorted(unknown))}. Use all, or some of "
            f"{','.join(PATTERNS)}. Give your own as --pattern LABEL=REGEX."
        )
    return tuple(name for name in PATTERNS if names & {name, "ALL"})


def _labelled_patterns(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        for label, regex in given.items():
            if not isinstance(regex, str):
                raise UsageError(
                    f"--pattern {label} is {regex!r}. Give the expression as a string."
                )
        given = [f"{label}={regex}" for label, regex in given.items()]
    patterns = _strings("pattern", given)
    for number, pattern in enumerate(patterns, 1):
        if not re.match(r"\w([\w .-]*\w)?=.", pattern, re.DOTALL):
            raise UsageError(
                f"--pattern number {number} is not LABEL=REGEX. Write it as in 'ORDER=ORD-\\d+'."
            )
    return patterns


def _type_names(types: Any) -> tuple[str, ...] | None:
    if types is None:
        return None
    written = types.split(",") if isinstance(types, str) else _strings("types", types)
    if not (names := dict.fromkeys(name.strip() for name in written if name.strip())):
        raise UsageError("--types is empty. Name the types to keep, or leave the option out.")
    return tuple(sorted(names) if isinstance(types, Set) else names)


def _labels_by_text_key(labels: object) -> dict[str, str]:
    names = dict(enumerate(labels)) if isinstance(labels, list | tuple) else labels
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise UsageError(
            '--labels must map ids or label names to tags, such as {"0": "O", "1": "B-PER"}, '
            "or list the tags in id order."
        )
    return {str(key): name for key, name in names.items()}
