"""Lists of `tokens` and `ner_tags`, as on the Hugging Face hub."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from batchner.corpus.columns import fold
from batchner.corpus.input_file import InputFile
from batchner.corpus.read import read_table
from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, GoldOptions
from batchner.learn.gold.rows import Row, check_whole, column_names, find_column
from batchner.learn.gold.tagged_words import Sentence, examples_of

WORD_COLUMNS = ("tokens", "words")
TAG_COLUMNS = ("ner_tags", "ner", "tags", "labels", "label")
DATASET_INFO = "dataset_info.json"


def has_tags(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, str | int) for item in value)


def read_token_lists(
    rows: Sequence[Row], column: str, options: GoldOptions, file: InputFile
) -> Iterator[Example]:
    if (word_column := find_column(rows, options.text_column, WORD_COLUMNS)) is None:
        raise UsageError(
            f"{file.path} has tags in {column!r}, but no tokens among "
            f"{', '.join(column_names(rows))}. Name the list of words with --text-column."
        )

    @cache
    def names() -> Sequence[str]:
        return options.tag_names or _class_names(file, column)

    def name_of(tag: Any, place: str) -> str:
        if isinstance(tag, str) and not tag.strip().isdecimal():
            return tag.strip()
        if not (str(tag).strip().isdecimal() and int(tag) < len(names())):
            raise UsageError(
                f"{place}: the tag {tag!r} is no id from 0 to {len(names()) - 1}. "
                "Mend the row, or list all tags in id order with --tag-names."
            )
        return names()[int(tag)]

    sentences = []
    for row in rows:
        check_whole(row, word_column)
        check_whole(row, column)
        place, values = row
        words, tags = values.get(word_column) or [], values.get(column) or []
        if not (isinstance(words, list) and isinstance(tags, list) and len(words) == len(tags)):
            raise UsageError(
                f"{place}: {word_column!r} and {column!r} are not lists of the same length. "
                "Give each word one tag."
            )
        if not all(isinstance(word, str | int | float) for word in words):
            raise UsageError(f"{place}: {word_column!r} holds more than words. Give strings.")
        text = values["text"] if isinstance(values.get("text"), str) else None
        tags = [name_of(tag, place) for tag in tags]
        sentences.append(Sentence(list(map(str, words)), tags, place, text))
    return examples_of(sentences, options.strict)


def _class_names(file: InputFile, column: str) -> list[str]:
    """The `datasets` library keeps them in the file's schema, or in a file beside the data."""
    try:
        metadata = read_table(file).schema.metadata if file.is_columnar else None
        if metadata and b"huggingface" in metadata:
            info = json.loads(metadata[b"huggingface"])["info"]
        else:
            info = json.loads(Path(file.path).with_name(DATASET_INFO).read_bytes())
        feature = {fold(name): kind for name, kind in info["features"].items()}[column]
        classes = feature[0] if isinstance(feature, list) else feature["feature"]
        names: list[str] = classes["names"]
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(
            f"{file.path}: {column!r} holds ids, and the file does not say what they mean. "
            "List the tags in id order, as in --tag-names O,B-PER,I-PER."
        ) from None
    return names
