"""A GLiNER model, which finds the types that are named to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.errors import UsageError
from batchner.finders.finder import NO_ENTITY, NO_LEANING, Findings, Leaning, flattened, scaled
from batchner.finders.model.finder import ModelFinder
from batchner.finders.model.probe import sample_batch
from batchner.model.batches import Batch, pack
from batchner.model.checkpoint import longest_window
from batchner.model.engine import build_forward
from batchner.model.gliner.load import Gliner, load_gliner
from batchner.model.hardware import choose_hardware
from batchner.model.runner import Runner
from batchner.options import LOSSY_PRECISIONS, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.ragged import mask_of, offsets_of, ranges, union
from batchner.text.characters import INVISIBLE, SPACE, Characters
from batchner.text.preprocessor import Preprocessed, Preprocessor
from batchner.text.spans import Spans
from batchner.text.windows import Windows
from batchner.text.words import WORD, Words

#: The words that GLiNER models are trained on.
_WORD = re.compile(r"\w+(?:[-_]\w+)*|\S")
# It may be asked for links, addresses or codes, so no step may hide, part or respell those.
_CLEANING = ("markup", "typography", "breaks")
_MIN_SCORE = 0.5
# The prompt is paid for in each window, and attention costs more for each token of a long one.
_USUAL_WINDOW, _SHORTEST_WINDOW = 160, 32
#: The options that say how tags are read, each with what a job records for a GLiNER.
_FOR_TAGGERS: dict[str, Any] = {"scheme": "io", "reading": "words", "aggregation": "first"}


@dataclass(frozen=True)
class _Prompt:
    """The tokens that name a group of types, and open each window."""

    types: tuple[str, ...]
    ids: np.ndarray
    #: True at the token whose vector stands for each type.
    is_wanted: np.ndarray


class GlinerFinder(ModelFinder):
    def __init__(self, options: Options, defaults: ModelDefaults | None = None) -> None:
        asked = _types_asked(options)
        # Their order moves the scores, so a job keeps the one that it began with.
        if defaults and set(defaults.types) != set(asked):
            defaults = None
        self.types = defaults.types if defaults else asked
        hardware = choose_hardware(options.device, options.precision, options.threads)
        gliner = load_gliner(options.models[0], options.revision, hardware)
        encoder, self._head = gliner.encoder, gliner.head
        self.folder = encoder.folder

        group_count = -(-len(self.types) // gliner.config.max_types)
        groups = np.array_split(np.array(self.types, object), group_count)
        self._prompts = [_prompt_for(tuple(group), gliner) for group in groups]
        prompt_length = max(len(prompt.ids) for prompt in self._prompts)
        longest = longest_window(encoder.config)
        room = longest and longest - prompt_length
        if room is not None and room < _SHORTEST_WINDOW:
            raise UsageError(
                f"The names in --types take {prompt_length} of the {longest} tokens that the model "
                f"{options.model} reads at once. Give shorter names."
            )

        # A word has at least one token, so no window has more words than it was trained on.
        trained = gliner.config.max_len + encoder.tokenizer.special_count
        # Without cleaning, windows ignore sentences, so they are as long as the package's.
        usual = trained if options.clean is False else _USUAL_WINDOW
        self.defaults = defaults = defaults or ModelDefaults(
            **_FOR_TAGGERS,
            window=min(usual, trained, room or trained),
            cleaning=_CLEANING,
            min_score=_MIN_SCORE,
            types=self.types,
        )
        self.options = options = replace(
            options.with_defaults(defaults),
            device=str(hardware.device),
            precision=hardware.precision,
        )
        window = options.window or defaults.window
        cleaning = defaults.cleaning if options.clean else ()
        self.preprocessor = Preprocessor(
            encoder.tokenizer, "words", _find_words, cleaning, window, options.overlap
        )
        self.check_window(room)

        sample = sample_batch(encoder, [])
        self._encode, self.engine = build_forward(encoder, hardware, sample, window + prompt_length)
        self._runner = Runner(self._encode, hardware)

    @property
    def way_of_reading(self) -> str:
        groups = len(self._prompts)
        return (
            f"GLiNER for {', '.join(self.types)}{f' in {groups} groups' * (groups > 1)}, "
            f"minimum score {self.options.min_score}"
        )

    def find_each(
        self,
        text: Preprocessed,
        on_batch: OnBatch,
        words: bool,
        variants: Sequence[Options] = (),
        strict: bool = False,
        leaning: Leaning = NO_LEANING,
    ) -> list[Findings]:
        counts, count = self.counting(text, on_batch)
        count = scaled(count, 1 / len(self._prompts))
        prompts = self._prompts if len(text.tokens) else []
        found = Spans.joined([self._candidates(text, each, leaning, count) for each in prompts])
        entities = _parted_at_breaks(flattened(found, found.scores), text)
        return [Findings(text.view.to_stored(entities), None, counts)] * (1 + len(variants))

    def _candidates(
        self, text: Preprocessed, prompt: _Prompt, leaning: Leaning, on_batch: OnBatch
    ) -> Spans:
        """The spans that score enough, each from the window that owns its first word."""
        # The head reads every word of a window, so those that windows share are repeated.
        windows, lengths = text.windows, text.windows.ends - text.windows.starts
        places, offsets = ranges(windows.starts, lengths), offsets_of(lengths)
        tokens = text.tokens.picked(places, offsets)
        is_owned = windows.own_starts.repeat(lengths) <= places
        is_owned &= places < windows.own_ends.repeat(lengths)
        # A word that is too long for one window is parted where its owner changes.
        opens_word = (tokens.boundaries == WORD) | np.diff(is_owned, prepend=False)
        words, is_owned = tokens.merged(np.flatnonzero(opens_word)), is_owned[opens_word]

        batch, rows = self._batch(prompt, tokens.ids, opens_word, offsets)
        runner = self._runner.sibling(partial(self._best_types, len(prompt.types)))
        logits, types = runner.run(batch, on_batch)[rows].transpose(2, 0, 1)
        types = types.astype(int)
        bonuses = [leaning.get(NO_ENTITY, 0) - leaning.get(name, 0) for name in prompt.types]
        scores = np.exp(-np.logaddexp(0, -logits - np.array(bonuses, np.float32)[types]))
        first, extra_words = found = np.nonzero(
            (scores > self.options.min_score) & is_owned[:, None]
        )
        starts, ends = words.starts[first], words.ends[first + extra_words]
        spans = Spans(starts, ends, types[found], scores[found], prompt.types)
        return spans.picked(starts < ends)

    def _batch(
        self, prompt: _Prompt, ids: np.ndarray, is_wanted: np.ndarray, offsets: np.ndarray
    ) -> tuple[Batch, np.ndarray]:
        """Each distinct window once, and for each word its row among the head's results."""
        # The lowest bit marks a wanted token: equal ids may still be parted into other words.
        tokenizer = self.preprocessor.tokenizer
        prefix = [2 * each for each in tokenizer.prefix] + list(2 * prompt.ids + prompt.is_wanted)
        suffix = [2 * each for each in tokenizer.suffix]
        whole = Windows(offsets[:-1], offsets[1:], offsets[:-1], offsets[1:])
        marked, rows = pack(2 * ids + is_wanted, whole, np.flatnonzero(is_wanted), prefix, suffix)
        return Batch(marked.ids // 2, marked.offsets, np.flatnonzero(marked.ids % 2)), rows

    def _best_types(self, type_count: int, batch: Batch) -> np.ndarray:
        return self._head(self._encode(batch), batch, type_count)


def _types_asked(options: Options) -> tuple[str, ...]:
    """Also refuses the options that a GLiNER cannot follow."""
    is_gliner = f"The model {options.model} is a GLiNER, which"
    if not options.types:
        raise UsageError(
            f"{is_gliner} finds the types that you name. Add them, as in "
            "--types 'person,company,drug name'."
        )
    for name in ("words", "draft", "labels", "decode", *_FOR_TAGGERS):
        if getattr(options, name) not in (getattr(Options(), name), _FOR_TAGGERS.get(name)):
            raise UsageError(f"{is_gliner} scores whole spans and tags no words. Drop --{name}.")
    if options.precision in LOSSY_PRECISIONS:
        raise UsageError(f"{is_gliner} does not run in {options.precision}. Drop --precision.")
    return options.types


def _prompt_for(types: tuple[str, ...], gliner: Gliner) -> _Prompt:
    names, offsets = gliner.encoder.tokenizer.encode_words(pa.array(types, pa.large_string()))
    opening, closing = gliner.markers
    ids = np.append(np.insert(names, offsets[:-1], opening), closing)
    places = offsets[:-1] + np.arange(len(types)) + (not gliner.config.embed_ent_token)
    return _Prompt(types, ids, mask_of(places, len(ids)))


def _find_words(characters: Characters) -> Words:
    edges = (edge for word in _WORD.finditer(characters.text) for edge in word.span())
    starts, ends = np.fromiter(edges, np.int64).reshape(-1, 2).T
    # To the expression, a control character or a direction mark is a word. No tokenizer keeps it.
    is_inked = ~np.isin(characters.classes[starts], (SPACE, INVISIBLE))
    return Words.given(characters, starts[is_inked], ends[is_inked])


def _parted_at_breaks(spans: Spans, text: Preprocessed) -> Spans:
    """As a tagger's are. Each part keeps the type and the score."""
    if not len(spans):
        return spans
    cuts = text.view.breaks
    starts = union(spans.starts, cuts[cuts > spans.starts[0]])
    parts = spans.picked(np.searchsorted(spans.starts, starts, "right") - 1)
    ends = np.minimum(parts.ends, np.append(starts[1:], spans.ends[-1]))
    starts, ends = text.words.trimmed(starts, ends)
    return replace(parts, starts=starts, ends=ends).picked(starts < ends)
