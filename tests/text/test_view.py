"""The cleaned view, under the real vocabulary of a cased English model."""

import html

import numpy as np
import pyarrow as pa
import pytest
from tokenizers.normalizers import BertNormalizer

from batchner.model.checkpoint import load_stock_tokenizer
from batchner.model.locate import locate
from batchner.text.breaks import sentence_starts
from batchner.text.characters import Characters
from batchner.text.tokens import Tokenizer
from batchner.text.view import CLEANING, clean
from tests.random_text import random_markup

NO_CASE = tuple(step for step in CLEANING if step != "case")


@pytest.fixture(scope="module")
def view_of(real_model):
    tokenizer = Tokenizer.of(load_stock_tokenizer(locate(real_model)))
    return lambda texts, steps=CLEANING: clean(Characters.of(pa.array(texts)), steps, tokenizer)


def bars_in(text):
    return np.cumsum([len(part) for part in text.split("|")])[:-1].tolist()


def marked(characters, positions):
    """The text with a bar at each inner position, and its white space made even."""
    text = list(characters.text[:-1])
    for position in reversed(positions[positions < len(text)].tolist()):
        text.insert(position, " | ")
    parts = (" ".join(part.split()) for part in "".join(text).split("|"))
    return " | ".join(filter(None, parts))


@pytest.mark.parametrize(
    ("stored", "seen"),
    [
        ("<h1>News</h1><p>By <b>A</b>da &amp; Bo&nbsp;Li</p>", "News | By Ada & Bo Li"),
        ('<a href="/Oslo" title="a > b">Here</a><a href=x>There</a>', "Here There"),
        ("A<script>if (a<b) x='<p>'</script><STYLE>p{}</style><!-- Oslo -->B", "A B"),
        ("<td nowrap>A</td><td>B<br>C", "A | B | C"),
        ("if a < b and c > d, or a<b and c>d", None),
        ("If x<y then Ada of Acme sets a=1, or b>2 on <Main Street>", None),
        ("<p>A</p><script>x='<script>Oslo'</script>B<script>cut off: Oslo", "A | B"),
        ("In a <div>, a <script> or `<style>` fails Ada", "In a | , a or ` ` fails Ada"),
        ('<head><script src="a.js"/><style/></head>Ada', "Ada"),
        ("<name>Ada Berg</name><city><b>Oslo</b></city>", "Ada Berg | Oslo"),
        ("<span>Ada </span><span>Berg</span><span>&nbsp;Li</span>", "Ada Berg Li"),
        ("1,https://a.org/b,c;d=(e,Ef),Ada Berg;https://a.org;Oslo", "1, ,Ada Berg; ;Oslo"),
        ("<p>\n\t\tWe met <b>Ada\n\t\tBerg</b></p>", "We met Ada Berg"),
        ("From <Oslo> by <Ada Berg> <ada@example.com>", "From <Oslo> by <Ada Berg> < >"),
        ("<script>Never closed: AT&T; <!-- Oslo", "Never closed: AT&T; <!-- Oslo"),
        ("Caf&eacute; &amp;amp; &#x1F600; &lt;p&gt;", "Café & 😀 <p>"),
        ('See [the map](/Oslo_(city) "Oslo") and ![Ada](a.png).', "See the map and Ada."),
        ("At https://a.org/Oslo_(x)?b=1&c, WWW.OSLO.NO or bbc.co.uk/Ab.", "At , or ."),
        ("See https://a.org/talks-in-\nOslo today", "See today"),
        ("见https://a.org/b在北京", "见 在北京"),
        ("“It’s «Oslo»”", '"It\'s "Oslo""'),
        ("to Wash-\nington, a Paris-\nbased firm", "to Washington, a Paris-based firm"),
        ("in COVID-\n19 and a 20-\nyear plan", "in COVID-19 and a 20-year plan"),
        ("> to Wash-\n> ington\n>\n>> Ada > Bo", "to Washington | Ada > Bo"),
        ("**New** _York_, ***A*** **B**o *a **b** c* ~~d~~", "New York, A Bo a b c d"),
        ("2*3*4, A* or *nix, a * b * c, snake_case_, __init__, ~5 or ~6", None),
        (
            "*Ada\n\nBerg* \\*a\\* my\\_lib AT\\&T C:\\Users",
            "*Ada | Berg* *a* my_lib AT&T C:\\Users",
        ),
        ("in<00:01.200><c> Los</c><00:00:01.500><c.red> Angeles</c>", "in Los Angeles"),
        (
            "Acme™ and Bosch&reg;,¹² at Oslo²³ or Rome<sup>4</sup>",
            "Acme and Bosch, at Oslo or Rome",
        ),
        ("5 km², 10³, CO₂ and ™", None),
        ("We spoke to Jean-\r\nLuc about it.", "We spoke to Jean-Luc about it."),
    ],
)
def test_markup_links_and_typography(view_of, stored, seen):
    view = view_of([stored], NO_CASE)
    assert marked(view.characters, view.breaks) == (seen or stored)


def test_a_stray_line_break_tag_leaves_a_list_a_list(view_of):
    view = view_of(["Present:\nAda Berg\nBo Li<br>Bye"], NO_CASE)
    assert marked(view.characters, view.breaks) == "Present: | Ada Berg | Bo Li | Bye"


def test_markdown_links_side_by_side_are_kept_apart(view_of):
    view = view_of(["[Acme](/a) [Bosch](/b)![Cy](c.png) and [Ada](/d) Berg"], NO_CASE)
    assert marked(view.characters, view.gaps) == "Acme | Bosch | Cy and Ada Berg"


def test_case_is_left_alone_for_a_tokenizer_that_ignores_it(real_model):
    stock = load_stock_tokenizer(locate(real_model))
    stock.backend_tokenizer.normalizer = BertNormalizer(lowercase=True)
    stored = Characters.of(pa.array(["IS THE SLEEPER FROM HAMBURG LATE?"]))
    assert not len(clean(stored, CLEANING, Tokenizer.of(stock)).recased)


def test_links_can_be_kept_with_the_tags_that_hold_them(view_of):
    stored = '<p>Ask <a href="mailto:a@b.no">her</a> or https://b.no</p>'
    view = view_of([stored], ("markup",))
    assert view.characters.text[:-1].strip() == 'Ask <a href="mailto:a@b.no">her or https://b.no'


@pytest.mark.parametrize(
    "text",
    [
        "Present:|\nAda|\nBo Li|\nCy\n",
        "Bank of Norway|\r\nUniversity of Oslo|\r\nBank of the West",
        "Ursula von der Leyen|\nJohn F. Kennedy|\nCharles de Gaulle",
        "The cast has Tom Hanks, Meg Ryan, Ross Malinger, Bill\nPullman, Rob Reiner, Rita Wilson",
        "Best wishes,|\nAda|\n \nBo will call.",
        "She spoke to Ada van\r\r\nBerg about it.|\r\r\n\r\r\nBo left.",
        "Ada|\tOslo|\nBo|\tRome",
        "The following people will all be at the meeting on Monday.\nAda Berg|\nBo Li",
        "We have to call these people today, and soon:|\n- the head of Acme|\n2. Bo Li",
        "Talks go on in Oslo|\nAda Berg said on Monday that the talks would last for many weeks.",
        "She spoke to Ada van\nBerg about it.",
        "Yesterday Ada\nBerg left.",
        "THE CONTRACT WAS SIGNED BY ADA\nBERG IN OSLO ON MONDAY.",
        "他昨天在北\n京工作。",
    ],
)
def test_breaks_are_at_the_bars(view_of, text):
    assert view_of([text.replace("|", "")], NO_CASE).breaks.tolist() == bars_in(text)


@pytest.mark.parametrize(
    "text",
    [
        "Dr. Berg met J. Li in the U.S. on 3. May.| It rained!| then it stopped.",
        "“Why?” she asked.| (He left.)| It's 3.5 km.",
        "他来了。|“好！”|她走了",
    ],
)
def test_sentences_start_at_the_bars(text):
    characters = Characters.of(pa.array([text.replace("|", "")]))
    assert sentence_starts(characters).tolist() == [0, *bars_in(text)]


@pytest.mark.parametrize(
    ("stored", "seen"),
    [
        ("GOOGLE BUYS A FIRM IN NEW ZEALAND", "Google buys a firm in New Zealand"),
        ("then i left the us for norway.", "Then I left the US for Norway."),
        ("WE MET HOPE AT EBAY. Ask Hope of eBay.", "We met Hope at eBay. Ask Hope of eBay."),
        ("We met hope in oslo.", None),
        ("hi john\n\nI met john in paris", "Hi John\n\nI met John in Paris"),
        (
            "Please buy these today. also tahini and rice.",
            "Please buy these today. Also tahini and rice.",
        ),
        ("NASA\tUS", None),
        ("Die Bank steht am Ufer der Spree.", None),
        ("wir haben gestern zusammen gegessen", None),
        ("他在 IBM 和 HP 和 SAP 工作了很多年。", None),
    ],
)
def test_case(view_of, stored, seen):
    assert view_of([stored]).characters.text[:-1] == (seen or stored)


@pytest.mark.parametrize("seed", range(12))
def test_each_character_stands_for_its_own_stretch_of_its_own_text(view_of, seed):
    texts = random_markup(seed)
    stored, view = Characters.of(pa.array(texts)), view_of(texts)
    starts, ends, original = view.stored_starts, view.stored_ends, stored.text
    assert (starts < ends).all()
    assert (ends[:-1] <= starts[1:]).all()
    assert (ends[view.characters.text_offsets[1:] - 1] == stored.text_offsets[1:]).all()
    assert (view.from_stored(starts) == np.arange(len(starts))).all()
    for seen, start, end in zip(view.characters.text, starts, ends, strict=True):
        meant = html.unescape(original[start:end]).replace("&amp;", "&")
        meant = meant[1] if len(meant) == 2 and meant[0] == "\\" else meant
        assert seen in " \"'" or seen.upper() == meant.upper() or seen.lower() == meant.lower()


@pytest.mark.parametrize("seed", range(4))
def test_a_text_is_cleaned_the_same_alone_and_among_others(view_of, seed):
    texts = random_markup(seed, count=40)
    together, alone = view_of(texts), [view_of([text]) for text in texts]
    assert together.characters.text == "".join(view.characters.text for view in alone)
    origins = together.characters.text_offsets
    moved = [view.breaks + origin for view, origin in zip(alone, origins, strict=False)]
    assert together.breaks.tolist() == np.concatenate(moved).tolist()
