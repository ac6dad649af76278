"""Making inputs and looking at outputs."""

import gzip
import json
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq


def lines(start, stop, **extra):
    records = ({"id": i, "text": f"Anna met {i} in Lyon.", **extra} for i in range(start, stop))
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def append(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def column(name, out="out"):
    return pq.read_table(out)[name].to_pylist()


def ids(out="out"):
    return column("id", out)


def snapshot(out="out"):
    return {path.name: path.read_bytes() for path in Path(out).iterdir()}


def is_complete(out="out"):
    return Path(out, "_SUCCESS").exists()


def shapes(out="out"):
    """The rows and column names that the four common readers find."""
    frames = [
        pl.read_parquet(out),
        pd.read_parquet(out),
        duckdb.read_parquet(out if out.endswith(".parquet") else f"{out}/*.parquet"),
    ]
    table = pq.read_table(out)
    return {(len(table), *table.column_names), *((len(f), *f.columns) for f in frames)}
