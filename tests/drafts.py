"""Corpora and drafts for tiny models."""

import json
import random

from tests.tiny_models import SAMPLE_TEXTS

WORDS = " ".join(SAMPLE_TEXTS).split()


def shuffled_texts(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randrange(3, 70))) for _ in range(count)]


def places(column):
    rows = enumerate(column.to_pylist())
    return {
        (row, span["start"], span["end"], span["label"])
        for row, spans in rows
        for span in spans or ()
    }


def write_corpus(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def distilled(cli, model, folder, *options):
    corpus = write_corpus(folder / "corpus.jsonl", shuffled_texts(120, 0))
    result = cli("distill", corpus, "--model", model, "-o", folder / "draft", "--json", *options)
    assert result.code == 0, result.stderr
    return folder / "draft", result.json
