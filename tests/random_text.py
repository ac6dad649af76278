"""Seeded text made of the things that break offsets."""

import random

PIECES = [
    *["Oslo", "Amundsen", "the", "a", "of", "O'Brien", "AT&T", "U.S.", "it's", "1,000.5", "St."],
    *[" "] * 12,
    *["\n", "\r\n", "\t", "\u00a0", "\u200b", "\u00ad", "\u200e", "\ufeff", "\x00", "\x03"],
    *["\u0301", "e\u0301", "ß", "İ", "ﬁ", "\ufffd", "😀", "👩\u200d🔬", "👍🏽", "🇳🇴", "\u200d"],
    *["北京", "こんにちは", "ประเทศไทย", "القاهرة", "[SEP]", "</s>", "<mask>", "▁", "##"],
    *[".", ",", "-", "'", "’", "(", ")", "_", "x" * 150],
]


def random_texts(seed, count=60, longest=120):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randrange(longest))) for _ in range(count)]


MARKUP = [
    *["<p>", "</p>", "<b>", "</b>", "<br/>", '<a href="/x?a=1&amp;b" title="a > b">', "</a>"],
    *["<script>", "</script>", "<!--", "-->", "<", ">", '"', "&amp;", "&#233;", "&nbsp;", "&x;"],
    *["[", "](", "](/wiki/Oslo)", "https://example.com/Oslo", "www.", "“", "”", "\n\n", "-\n"],
    *["OSLO AND THE SEA. ", "we left for oslo. ", "ǅ", "ΣΑΣ", "- ", "1. "],
    *["*", "**", "~~", "\\", "\n> ", "™", "²", "<sup>1</sup>", "<00:01.000>"],
]


def random_markup(seed, count=60, longest=80):
    rng = random.Random(seed)
    pieces = MARKUP + PIECES
    return ["".join(rng.choices(pieces, k=rng.randrange(longest))) for _ in range(count)]
