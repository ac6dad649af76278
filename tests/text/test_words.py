import pyarrow as pa
import pytest

from batchner.text.characters import Characters
from batchner.text.words import find_words
from tests.random_text import random_texts


def words_of(*texts, rule="compound"):
    characters = Characters.of(pa.array(texts, pa.string()))
    words = find_words(characters, rule)
    return characters.slices(words.starts, words.ends).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sean O'Brien left AT&T, for the U.S.", "Sean|O'Brien|left|AT&T|,|for|the|U.S."),
        ("Norway's king’s, JOHN'S; we'll", "Norway|'s|king|’s|,|JOHN|'S|;|we|'ll"),
        ("d'Souza isn't the Smiths' cat", "d'Souza|isn't|the|Smiths|'|cat"),
        ("St. Louis, H. G. Wells, plan B.", "St.|Louis|,|H.|G.|Wells|,|plan|B|."),
        ("the West. NATO. It", "the|West|.|NATO|.|It"),
        ("1,000.5 at 10:30, v1.2.", "1,000.5|at|10:30|,|v1.2|."),
        ("a--b (c) -d- _e_ f_g", "a|-|-|b|(|c|)|-|d|-|_|e|_|f_g"),
        ("Oslo\nBergen\tBodø\u00a0Moss\u200bHamar", "Oslo|Bergen|Bodø|Moss|Hamar"),
        ("Rene\u0301. O\u00adslo \u200eRome\u200e", "Rene\u0301|.|O\u00adslo|Rome"),
        ("👩\u200d🔬👍🏽🇳🇴Oslo²", "👩\u200d🔬|👍🏽|🇳🇴|Oslo|²"),
        ("🇳🇴🇸🇪\ufe0f🇩🇰🇫 🇮🇸", "🇳🇴|🇸🇪\ufe0f|🇩🇰|🇫|🇮🇸"),
        ("在北京。IBM公司", "在北京|。|IBM|公司"),
        (" \u0301 \n", ""),
    ],
)
def test_words(text, expected):
    assert "|".join(words_of(text)) == expected


def test_rules_differ_in_what_they_join():
    text = "Paris-based U.S. firm"
    spaced = "a.b@c.no , https://a.no/b?c=1 on 17/11/1984 : +44 7"
    assert " ".join(words_of(spaced.replace(" ,", ",").replace(" :", ":"), rule="spaced")) == spaced
    assert words_of("Ankara'dan Paris-based", rule="stems") == ["Ankara", "'", "dan", "Paris-based"]
    assert words_of(text, rule="unhyphenated") == ["Paris", "-", "based", "U.S.", "firm"]
    assert "|".join(words_of(text, rule="plain")) == "Paris|-|based|U|.|S|.|firm"


@pytest.mark.parametrize("seed", range(5))
def test_a_text_has_the_same_words_alone_and_among_others(seed):
    texts = ["plan B.", "It", *random_texts(seed, count=300, longest=12)]
    assert words_of(*texts) == [word for text in texts for word in words_of(text)]


@pytest.mark.parametrize("seed", range(5))
def test_words_hold_every_letter_and_no_space(seed):
    for text in random_texts(seed):
        joined = "".join(words_of(text))
        assert not any(character.isspace() for character in joined)
        assert [c for c in joined if c.isalnum()] == [c for c in text if c.isalnum()]
