"""A redactor whose model finds just what a test tells it to."""

import re
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from batchner import Annotator
from batchner.finders.finder import Findings
from batchner.finders.model.languages import Reach
from batchner.redaction.options import RedactionOptions
from batchner.redaction.redactor import Redactor
from batchner.text.spans import Spans


@dataclass
class ScriptedModel:
    """Each regex finds its first match in what the model is given to read."""

    regexes: dict[str, str]
    given: tuple[str, ...] = ()
    read: list[str] = field(default_factory=list)
    leanings: list[dict] = field(default_factory=list)
    on_gpu = False
    defaults = SimpleNamespace(types=())

    def __post_init__(self):
        self.types, self.reach = tuple(self.regexes), Reach(self.given, frozenset({"en"}))

    def find(self, characters, on_batch, words, leaning, is_read):
        self.read += characters.texts().to_pylist()
        self.leanings.append(leaning)
        found = [
            Spans.labelled(label, *np.array([match.span()]).T)
            for label, regexes in self.regexes.items()
            for regex in regexes.split("|")
            if regex and (match := re.search(regex, characters.text, re.DOTALL))
        ]
        return Findings(Spans.joined(found), None, Counter())


def redactor(model, style="tag", key=None, caution=4, types=None, **rules):
    annotator = Annotator("none", patterns="all", **rules)
    loaded = annotator._loaded
    annotator._loaded = type(loaded)(loaded.rules, [model], (*model.types, *loaded.types))
    return Redactor.of(annotator, RedactionOptions(style, caution, (), types), key)


def redacted(text, style="tag", key=None, types=None, **regexes):
    return redactor(ScriptedModel(regexes), style, key, types=types).redact([text])[0].as_py()
