"""Outputs with chosen entities, written by the code that writes real ones."""

import re

import pyarrow as pa

from batchner.columns import SPANS
from batchner.output.footer import (
    ENTITIES,
    Column,
    FileContent,
    Footer,
    Layout,
    Model,
    Part,
    Segment,
    Settings,
    Source,
)
from batchner.output.location import Output
from batchner.output.store import part_name

HOSTILE = (
    '</style></title><script>document.title="taken"</script><img src="leak.png">'
    '<link rel="stylesheet" href="leak.css">" onmouseover="x" {{ 7*7 }}'
    "\x1b[2J\x1b]0;title\x07\x9b31m\u202e\u2066\rend"
)
CONTROLS = re.compile("[\x1b\x07\x9b\u202e\u2066\r]")


def document(text, *entities):
    """Each entity is its text, its label and its score."""
    spans, end = [], 0
    for name, label, score in entities:
        start = text.index(name, end)
        end = start + len(name)
        spans.append({"start": start, "end": end, "label": label, "text": name, "score": score})
    return text, None if text is None else spans


DOCUMENTS = [
    document("Ada met Bo in Oslo.", ("Ada", "PER", 0.9), ("Bo", "PER", 0.4), ("Oslo", "LOC", 1)),
    document(None),
    document("Nothing here."),
    document("😀 他住在北京。", ("北京", "LOC", 0.7)),
    document("ذهبت إلى القاهرة ثم Oslo", ("القاهرة", "LOC", 0.6), ("Oslo", "LOC", 0.8)),
]
IN_THREE_LANGUAGES = [
    "The night train leaves the station at eight, and reaches the coast in the morning.",
    "Der Nachtzug verlässt den Bahnhof um acht und erreicht am Morgen die Küste.",
    "Le train de nuit quitte la gare à huit heures et arrive sur la côte le matin.",
]
HOSTILE_DOCUMENTS = [document(f"a {HOSTILE} b {HOSTILE}", (HOSTILE, HOSTILE, 0.5))]
ODD_COLUMNS = [
    pa.array([1], pa.decimal256(60, 2)),
    pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    pa.array([[[(1, b"a")]]], pa.list_(pa.map_(pa.int8(), pa.binary()))),
    pa.array([b"0123456789abcdef"], pa.uuid()),
    pa.array(["{}"], pa.json_()),
    pa.array([1], pa.timestamp("s", "+05:30")),
    pa.array([1], pa.timestamp("us", "Mars/Olympus")),
    pa.array([1], pa.decimal32(5, 2)),
    pa.array([1.0], pa.float16()),
    pa.array(["a"]).dictionary_encode(),
    pa.nulls(1),
    pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": pa.timestamp("ms", "+05:30")}))),
    pa.array([b"\xff"]),
    pa.array([{"a": [b"\xff"]}]),
    pa.array([[1]], pa.list_view(pa.int8())),
    pa.array([1], pa.duration("s")),
    pa.array([1], pa.time32("s")),
    pa.array(["a"], pa.string_view()),
]


def damage(part):
    """Overwrite the pages, and leave the footer."""
    data = part.read_bytes()
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    part.write_bytes(data[:4] + b"\xff" * (pages - 4) + data[pages:])
    return part


def write_output(path, /, documents=DOCUMENTS, part_rows=2, name="in.jsonl", **columns):
    inputs = pa.table({"text": pa.array([text for text, _ in documents], pa.string()), **columns})
    entities = pa.array([spans for _, spans in documents], SPANS)
    firsts = range(0, len(documents), part_rows)
    write_parts(
        path, [(inputs[i : i + part_rows], entities[i : i + part_rows]) for i in firsts], name
    )
    return path


def write_parts(path, parts, name):
    asked = {"text_column": ["text"], "encoding": "utf-8", "aggregation": "first"}
    settings = Settings(asked, (Model(name, None, None),), types=("LOC", "MISC", "PER"))
    output, start = Output(str(path)), 0
    rows = sum(len(entities) for _, entities in parts)
    source = Source("a1", 0, name, name, (0, 0), FileContent("d", 0, "d", 0), rows)
    with output.writing([], list):
        for inputs, entities in parts:
            segment = Segment(source, start, start + len(entities), settings)
            layout = Layout(inputs.schema, (Column("entities", ENTITIES, "text", SPANS),))
            part = Part(part_name(segment, set()), Footer(layout, (segment,)))
            output.store.publish([(part, layout.table(inputs, {"entities": entities}))])
            start = segment.stop
        output.store.finish(True)
