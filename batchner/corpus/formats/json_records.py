# ruff: noqa
# FORWARD
from batchner.corpus.json_records import read_json_records, without_surrogates
