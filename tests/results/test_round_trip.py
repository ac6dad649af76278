"""Export, correct, train, evaluate. Each correction is made as its tool would make it."""

import itertools
import json

import pytest

PEOPLE = ["Marie Curie", "Roald Amundsen", "Graham Bell"]
PLACES = ["Paris", "Espoo", "Vienna"]
FRAMES = ["🎉 {} left for {}.", "Then 👍🏽 {} died 😢 in {}, alone", "a note from {} in {}"]
CASES = list(itertools.product(FRAMES, PEOPLE, PLACES))
PLACE_IN = {frame.format(person, place): place for frame, person, place in CASES}


def in_jsonl(content):
    for row in map(json.loads, content.splitlines()):
        start = row["text"].index(place := PLACE_IN[row["text"]])
        row["entities"].append({"start": start, "end": start + len(place), "label": "LOC"})
        yield json.dumps(row)


def in_doccano(content):
    for number, row in enumerate(map(json.loads, content.splitlines())):
        before = row["text"].partition(place := PLACE_IN[row["text"]])[0]
        start = len(before.encode("utf-16-le")) // 2
        row["label"].append([start, start + len(place), "LOC"])
        yield json.dumps({"id": number, **row, "Comments": []})


def in_label_studio(content):
    tasks = json.loads(content)
    for number, task in enumerate(tasks):
        start = task["data"]["text"].index(place := PLACE_IN[task["data"]["text"]])
        value = {"start": start, "end": start + len(place), "text": place, "labels": ["LOC"]}
        result = [*task["predictions"][0]["result"], {"type": "labels", "value": value}]
        task |= {"id": number, "annotations": [{"result": result}], "predictions": [number]}
    yield json.dumps(tasks)


def in_conll(content):
    for line in content.splitlines():
        word = line.partition("\t")[0]
        yield f"{word}\tB-LOC" if word in PLACES else line


@pytest.mark.parametrize(
    ("format", "name", "correct"),
    [
        ("jsonl", "review.jsonl", in_jsonl),
        ("doccano", "review.jsonl", in_doccano),
        ("label-studio", "review.json", in_label_studio),
        ("conll", "review.conll", in_conll),
    ],
)
def test_corrections_make_a_better_model(
    cli, tiny_model, tmp_path, monkeypatch, format, name, correct
):
    monkeypatch.chdir(tmp_path)
    gold = [f.format(f"[PER : {person}]", f"[LOC : {place}]") for f, person, place in CASES]
    (tmp_path / "gold.txt").write_text("\n".join(gold))
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in PLACE_IN))
    people_only = ["--model", "none", "--pattern", f"PER={'|'.join(PEOPLE)}"]
    assert cli("annotate", "in.jsonl", "-o", "out", *people_only).code == 0

    assert cli("export", "out", "-o", name, "--format", format, "--least-sure", 50).code == 0
    (tmp_path / name).write_text("\n".join(correct((tmp_path / name).read_text())))
    before = cli("evaluate", name, *people_only, "--json").json
    assert (before["precision"], before["recall"], before["support"]) == (1, 0.5, 2 * len(CASES))

    recipe = ["--base", tiny_model(), "--epochs", 20, "--learning-rate", 0.005]
    assert cli("train", name, *recipe, "-o", "model").code == 0
    assert cli("evaluate", "gold.txt", "--model", "model", "--json").json["f1"] > 0.9
