"""Giving a sentence in capitals or in lower case its ordinary case back.

A word takes the spelling that it has in the ordinary sentences of its document, or else the one
that is most common by the vocabulary, whose ids rise as tokens get rarer.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import mask_of, ranges, runs_of
from batchner.text.characters import CAPITAL, LETTER, MARK, UNSPACED, Characters
from batchner.text.tokens import Tokenizer

LOWER, TITLE, UPPER = range(3)

# Shorter stretches are mostly acronyms, codes and the cells of tables.
_FEWEST_WORDS = 3
# As the c in McDONALD.
_MOST_STRAY_LETTERS = 0.05
# In a language that the vocabulary does not know, every word would pass for a name.
_FEWEST_KNOWN = 0.4
# The share of words in ordinary sentences above which a text is not one in a single case.
_MOST_ORDINARY = 0.2

# Costs are in nats. By Zipf's law, a token costs the logarithm of its rank, plus a constant.
_TOKEN_COST = 2.0
_RANK_OF_A_LETTER = 1000
# A word that the vocabulary lacks leans to being a name, and strongly so if it recurs.
_UNKNOWN_BONUS, _RECURRING_BONUS = 2.0, 12.0
# Within this, a word is as common with a capital as without, and its neighbours decide.
_DOUBT = 1.0
# The hundred commonest words, which join no name.
_COST_OF_A_FUNCTION_WORD = 6.6


@dataclass(frozen=True)
class _Runs:
    """Runs of letters and digits, in the texts that have a sentence to repair."""

    starts: np.ndarray
    ends: np.ndarray
    sentences: np.ndarray
    texts: np.ndarray
    opens_sentence: np.ndarray


def with_case_restored(
    characters: Characters, sentences: np.ndarray, tokenizer: Tokenizer
) -> tuple[Characters, np.ndarray]:
    """Also the positions that it has changed. Each character keeps its position."""
    has_one_case = _has_one_case(characters, sentences)
    if not has_one_case.any():
        return characters, sentences[:0]
    runs = _runs_near(characters, sentences, has_one_case)
    is_ordinary = ~has_one_case[runs.sentences]
    # Among ordinary sentences, a stretch in lower case is seldom a fault, and has few names.
    text_sizes = np.bincount(runs.texts)
    is_mixed = np.bincount(runs.texts, is_ordinary) > _MOST_ORDINARY * text_sizes
    word_counts = np.bincount(runs.sentences, minlength=len(sentences))
    rows = np.flatnonzero(~is_ordinary)
    texts = runs.texts[rows]
    words_around = np.where(is_mixed[texts], word_counts[runs.sentences[rows]], text_sizes[texts])
    rows = rows[words_around >= _FEWEST_WORDS]
    if not len(rows):
        return characters, sentences[:0]

    words = pc.utf8_lower(characters.slices(runs.starts[rows], runs.ends[rows])).dictionary_encode()
    word_of = words.indices.to_numpy()
    costs, is_known = (each[word_of] for each in _costs(words.dictionary, tokenizer))
    keys = runs.texts[rows] * len(words.dictionary) + word_of
    _, key_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    bonuses = np.where(counts[key_of] > 1, _RECURRING_BONUS, _UNKNOWN_BONUS)
    costs[~is_known, TITLE] -= bonuses[~is_known]
    is_casual = is_mixed[runs.texts[rows]] & (characters.classes[runs.starts[rows]] != CAPITAL)
    costs[is_casual & ~is_known, TITLE:] = np.inf

    witnesses = _spelled_elsewhere(characters, runs, is_ordinary, words.dictionary, keys)
    shapes = _shapes(characters, runs, rows, costs, witnesses)
    known_counts = np.bincount(runs.sentences[rows], is_known, len(sentences))
    has_reason = (known_counts >= _FEWEST_KNOWN * word_counts)[runs.sentences[rows]]
    has_reason |= witnesses >= 0
    code_points = _respelled(
        characters.code_points, runs, rows[has_reason], shapes[has_reason], witnesses[has_reason]
    )
    recased = np.flatnonzero(code_points != characters.code_points)
    return Characters.from_code_points(code_points, characters.text_offsets), recased


def _has_one_case(characters: Characters, sentences: np.ndarray) -> np.ndarray:
    """Whether each sentence is mostly of letters that have a case, and all in the same one."""

    def count(is_counted: np.ndarray) -> np.ndarray:
        return np.add.reduceat(is_counted, sentences, dtype=np.int32)

    classes = characters.classes
    is_capital = classes == CAPITAL
    # People who write in lower case often still write "I".
    pronouns = np.flatnonzero(characters.code_points == ord("I"))
    stands_alone = (classes[pronouns - 1] < LETTER) & (classes[pronouns + 1] < LETTER)
    is_capital[pronouns[stands_alone]] = False
    capitals, others = count(is_capital), count(classes == LETTER)
    has_one = (capitals == 0) | (others <= _MOST_STRAY_LETTERS * capitals)
    has_one &= capitals + others > 0
    if not has_one.any():
        return has_one
    lengths = np.diff(sentences, append=len(classes))
    places = ranges(sentences[has_one], lengths[has_one])
    found = characters.code_points[places]
    is_cased = _mapped(found, str.upper) != _mapped(found, str.lower)
    is_caseless = np.isin(classes[places], (LETTER, UNSPACED)) & ~is_cased
    firsts = np.cumsum(lengths[has_one]) - lengths[has_one]
    has_one[has_one] = np.add.reduceat(is_cased.astype(np.int32) - 2 * is_caseless, firsts) > 0
    return has_one


def _runs_near(characters: Characters, sentences: np.ndarray, is_faulty: np.ndarray) -> _Runs:
    offsets, classes = characters.text_offsets, characters.classes
    text_of_sentence = characters.text_at(sentences)
    in_texts = np.repeat(mask_of(text_of_sentence[is_faulty], len(offsets) - 1), np.diff(offsets))
    starts, ends = runs_of(((classes >= LETTER) | (classes == MARK)) & in_texts)
    firsts = np.searchsorted(starts, sentences)
    sentence_of = np.repeat(np.arange(len(sentences)), np.diff(firsts, append=len(starts)))
    opens_sentence = mask_of(firsts, len(starts))
    return _Runs(starts, ends, sentence_of, text_of_sentence[sentence_of], opens_sentence)


def _costs(words: pa.Array, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """How unlikely each word is in each shape, and whether it is one token in any."""
    forms = pa.concat_arrays([words, pc.utf8_capitalize(words), pc.utf8_upper(words)])
    ids, offsets = tokenizer.encode_words(forms)
    ranks = np.where(
        ids < tokenizer.first_word_id, _RANK_OF_A_LETTER, ids - tokenizer.first_word_id
    )
    costs = np.add.reduceat(np.log1p(ranks) + _TOKEN_COST, offsets[:-1]).reshape(3, -1).T
    is_whole = (np.diff(offsets) == 1) & (ids[offsets[:-1]] != tokenizer.unknown_id)
    is_known = is_whole.reshape(3, -1).any(axis=0)
    # Vocabularies list single letters by their code, and not by their use.
    is_letter = pc.utf8_length(words).to_numpy() == 1
    costs[is_letter] = (0, np.inf, np.inf)
    return costs, is_known


def _spelled_elsewhere(
    characters: Characters, runs: _Runs, is_ordinary: np.ndarray, words: pa.Array, keys: np.ndarray
) -> np.ndarray:
    """For each key (a text and one of `words`), a run with the usual spelling there, or -1."""
    rows = np.flatnonzero(is_ordinary & ~runs.opens_sentence & (runs.ends - runs.starts > 1))
    spellings = characters.slices(runs.starts[rows], runs.ends[rows])
    word_of = pc.index_in(pc.utf8_lower(spellings), words).fill_null(-1).to_numpy()
    own_keys = runs.texts[rows] * len(words) + word_of
    candidates = np.flatnonzero(word_of >= 0)
    candidates = candidates[np.isin(own_keys[candidates], keys)]
    if not len(candidates):
        return np.full(len(keys), -1)
    spelling_of = spellings.take(candidates).dictionary_encode().indices.to_numpy()
    pairs = runs.texts[rows[candidates]] * len(candidates) + spelling_of
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    # The commonest spelling of each word comes first, and the earliest among equals.
    candidates = candidates[firsts]
    candidates = candidates[np.lexsort((candidates, -counts, own_keys[candidates]))]
    found = candidates.take(np.searchsorted(own_keys[candidates], keys), mode="clip")
    return np.where(own_keys[found] == keys, rows[found], -1)


def _shapes(
    characters: Characters,
    runs: _Runs,
    rows: np.ndarray,
    costs: np.ndarray,
    witnesses: np.ndarray,
) -> np.ndarray:
    starts, ends = runs.starts[rows], runs.ends[rows]
    shapes = costs.argmin(axis=1)
    is_doubtful = abs(costs[:, TITLE] - costs[:, LOWER]) < _DOUBT
    shapes[is_doubtful & (shapes == TITLE)] = LOWER
    is_letter = ends - starts == 1
    is_initial = is_letter & characters.is_one_of(ends, ".")
    is_initial &= ~characters.is_one_of(starts - 1, "'’")
    shapes[is_initial | (is_letter & characters.is_one_of(starts, "iI"))] = UPPER
    # As in "the US".
    lowered = pc.ascii_lower(characters.slices(starts, ends))
    follows_article = np.roll(_is_word(lowered, "the"), 1)
    is_acronym = (costs[:, UPPER] - costs[:, LOWER] < _DOUBT) & (shapes == LOWER)
    shapes[follows_article & is_acronym & ~runs.opens_sentence[rows]] = UPPER
    has_witness = witnesses >= 0
    shapes[has_witness] = characters.classes[runs.starts[witnesses[has_witness]]] == CAPITAL

    # "new" is about as common as "New", but not before "York".
    touches_next = (starts[1:] - ends[:-1] == 1) & characters.is_one_of(ends[:-1], " \n-")
    touches_next &= ~runs.opens_sentence[rows[1:]]
    is_doubtful &= ~has_witness & (costs[:, LOWER] > _COST_OF_A_FUNCTION_WORD)
    may_be_name = is_doubtful | ((shapes != LOWER) & ~is_letter)
    is_pair = may_be_name[:-1] & may_be_name[1:] & touches_next
    # As in "Bank of Spain".
    is_bridged = may_be_name[:-2] & may_be_name[2:] & touches_next[:-1] & touches_next[1:]
    is_bridged &= _is_word(lowered[1:-1], "of")
    has_partner = np.zeros(len(rows), bool)
    for distance, is_linked in enumerate([is_pair, is_bridged], 1):
        has_partner[:-distance] |= is_linked
        has_partner[distance:] |= is_linked
    shapes[(shapes == LOWER) & is_doubtful & has_partner] = TITLE
    shapes[(shapes == LOWER) & runs.opens_sentence[rows]] = TITLE
    return shapes


def _is_word(words: pa.Array, word: str) -> np.ndarray:
    return pc.equal(words, word).to_numpy(zero_copy_only=False)


def _respelled(
    code_points: np.ndarray,
    runs: _Runs,
    rows: np.ndarray,
    shapes: np.ndarray,
    witnesses: np.ndarray,
) -> np.ndarray:
    starts, lengths = runs.starts[rows], runs.ends[rows] - runs.starts[rows]
    result = code_points.astype(np.uint32)
    for chosen, change in [(shapes != UPPER, str.lower), (shapes == UPPER, str.upper)]:
        places = ranges(starts[chosen], lengths[chosen])
        result[places] = _mapped(result[places], change)
    copied = witnesses >= 0
    originals = ranges(runs.starts[witnesses[copied]], lengths[copied])
    result[ranges(starts[copied], lengths[copied])] = code_points[originals]
    initials = starts[shapes == TITLE]
    result[initials] = _mapped(result[initials], str.upper)
    return result


def _mapped(code_points: np.ndarray, change: Callable[[str], str]) -> np.ndarray:
    """A letter such as ß, which would become two, stays as it is."""
    table = np.zeros(int(code_points.max(initial=0)) + 1, np.uint32)
    for code_point in np.flatnonzero(np.bincount(code_points)).tolist():
        changed = change(chr(code_point))
        table[code_point] = ord(changed) if len(changed) == 1 else code_point
    return table[code_points]
