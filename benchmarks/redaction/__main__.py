"""Identifiers hidden whole and other text lost at each caution, and the speed, beside Presidio's.

python -m benchmarks.redaction [GOLD.jsonl...] [--caution N]... [--presidio PYTHON]

Of each GOLD, only every second text is scored: `redact` was tuned on the others. The tickets
beside this file are made up, model-written and model-labelled, and were in view too.
"""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from batchner import Redactor
from batchner.learn.gold.examples import Example, types_of
from batchner.learn.gold.read import read_gold
from batchner.learn.leaks import score_hiding
from batchner.redaction.options import DEFAULT_CAUTION, DEFAULT_MODELS

TICKETS = Path(__file__).with_name("tickets.jsonl")
#: The labels that count as identifiers in the sets that the manual names. In any other, all do.
IDENTIFIERS = {
    "presidio-synthetic": "PERSON|STREET_ADDRESS|CREDIT_CARD|PHONE_|EMAIL_|IBAN_|US_|IP_",
    "spanish-notes": "NOMBRE_|ID_|NUMERO_|CORREO|CALLE|TERRITORIO|FECHAS",
    "queries": "(?!GEOGRAPHIC_LOCATION)",
    "tickets": "PERSON|ADDRESS|CARD|PHONE|EMAIL|IBAN|SSN|LICENCE|IP",
}

#: The hidden spans of each text, and the seconds that they took.
Result = tuple[list[list[tuple[int, int, str]]], float]


def with_batchner(redactor: Redactor, texts: list[str]) -> Result:
    started = time.perf_counter()
    rows = redactor.hidden_spans(texts).to_pylist()
    seconds = time.perf_counter() - started
    return [[(each["start"], each["end"], each["label"]) for each in row] for row in rows], seconds


def with_presidio(python: str, texts: list[str]) -> Result:
    command = [python, Path(__file__).with_name("presidio.py")]
    done = subprocess.run(
        command, input=json.dumps(texts), text=True, stdout=subprocess.PIPE, check=True
    )
    result = json.loads(done.stdout)
    return result["spans"], result["seconds"]


def report(system: str, path: Path, examples: Sequence[Example], result: Result) -> None:
    spans, seconds = result
    types = [name for name in types_of(examples) if re.match(IDENTIFIERS.get(path.stem, ""), name)]
    score = score_hiding(examples, spans, types)
    speed = sum(len(each.text) for each in examples) / seconds
    print(
        f"{system}, {path.name}: {score.hidden_whole:.1%} of {score.identifiers} hidden whole, "
        f"{score.lost:.2%} lost, {speed:,.0f} characters/s after start-up",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", type=Path, nargs="*", default=[TICKETS])
    parser.add_argument("--caution", type=int, action="append")
    parser.add_argument("--presidio", help="a Python with presidio-analyzer and en_core_web_lg")
    parser.add_argument("--model", action="append")
    arguments = parser.parse_args()
    sets = {
        path: read_gold([str(path)]).examples[slice(None) if path == TICKETS else slice(1, None, 2)]
        for path in arguments.gold
    }
    texts = {path: [each.text for each in examples] for path, examples in sets.items()}

    for caution in arguments.caution or [DEFAULT_CAUTION]:
        redactor = Redactor(arguments.model or DEFAULT_MODELS, caution=caution)
        redactor.redact(["Warm up in Oslo."])
        for path, examples in sets.items():
            report(f"caution {caution}", path, examples, with_batchner(redactor, texts[path]))
    for path, examples in sets.items() if arguments.presidio else ():
        report("Presidio", path, examples, with_presidio(arguments.presidio, texts[path]))


if __name__ == "__main__":
    main()
