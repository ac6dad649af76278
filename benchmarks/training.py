"""`batchner train` beside the stock Trainer recipe: same base, data, epochs, rate and scorer.

    python -m benchmarks.training TRAIN TEST --base MODEL --epochs 2

Both sides are timed from loading the base to having saved and scored a model. Both train on all
texts of TRAIN that are not in TEST, and are judged by their last epoch. The scorer is seqeval for
the stock recipe, and for batchner its own, which the tests hold equal to seqeval.
"""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import transformers
from seqeval.metrics import f1_score

from batchner.learn.gold.examples import Example, Notes, types_of
from batchner.learn.gold.read import read_gold
from batchner.learn.held_out import without_held_out
from batchner.learn.recipe import learning_rate_for
from batchner.learn.targets import labels_for
from batchner.learn.train import train
from batchner.text.characters import Characters
from batchner.text.words import find_words

IGNORED = -100


def presplit(example: Example) -> Example:
    """The stock recipe needs words, so both sides are scored on the same ones."""
    if example.words is not None:
        return example
    words = find_words(Characters.of(pa.array([example.text])), "plain")
    return replace(
        example, words=tuple(zip(words.starts.tolist(), words.ends.tolist(), strict=True))
    )


def words_and_tags(example: Example) -> tuple[list[str], list[str]]:
    words, tags = [], []
    for start, end in presplit(example).words or ():
        span = next((s for s in example.spans if s.start < end and start < s.end), None)
        words.append(example.text[start:end])
        tags.append(f"{'B' if start <= span.start else 'I'}-{span.label}" if span else "O")
    return words, tags


def stock(training: Sequence[Example], test: Sequence[Example], options: Any, folder: str) -> float:
    """The token-classification guide of transformers."""
    labels = labels_for(types_of([*training, *test]))
    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.base, add_prefix_space=True)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        options.base, num_labels=len(labels)
    )

    def encode(example: Example) -> dict[str, Any]:
        words, tags = words_and_tags(example)
        encoded = tokenizer(words, is_split_into_words=True, truncation=True)
        owners = encoded.word_ids()
        targets = [
            IGNORED if word in (None, previous) else labels.index(tags[word])
            for previous, word in zip([None, *owners], owners, strict=False)
        ]
        return {**encoded, "labels": targets}

    trainer = transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(
            folder,
            learning_rate=options.stock_rate,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=16,
            num_train_epochs=options.epochs,
            weight_decay=0.01,
            save_strategy="epoch",
            seed=options.seed,
            disable_tqdm=True,
            report_to="none",
        ),
        train_dataset=list(map(encode, training)),
        data_collator=transformers.DataCollatorForTokenClassification(tokenizer),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    logits, targets, _ = trainer.predict(list(map(encode, test)))
    gold, found = (
        [[labels[i] for i in row[kept]] for row, kept in zip(ids, targets != IGNORED, strict=True)]
        for ids in (targets, logits.argmax(-1))
    )
    return f1_score(gold, found)


def ours(training: Sequence[Example], test: Sequence[Example], options: Any, folder: str) -> float:
    held_out = list(map(presplit, test))
    trained = train(
        training,
        held_out,
        options.base,
        f"{folder}/model",
        epochs=options.epochs,
        seed=options.seed,
    )
    return trained.fitted.scores.get(options.epochs, trained.evaluation.overall.f1)


def main() -> None:
    sides = {"stock": stock, "batchner": ours}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("training")
    parser.add_argument("test")
    parser.add_argument("--base", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stock-rate", type=float, help="default: the rate that batchner takes")
    parser.add_argument("--only", choices=sides)
    options = parser.parse_args()
    if options.stock_rate is None:
        # The Trainer's default is far too low for a small model.
        width = transformers.AutoConfig.from_pretrained(options.base).hidden_size
        options.stock_rate = learning_rate_for(width)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("batchner").setLevel(logging.INFO)

    test = read_gold([options.test]).examples
    training = without_held_out(read_gold([options.training]).examples, test, Notes())
    for name in [options.only] if options.only else sides:
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            f1 = sides[name](training, test, options, folder)
            seconds = time.monotonic() - started
        print(json.dumps({"side": name, "f1": round(f1, 4), "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
