# ruff: noqa
# FORWARD
from batchner.corpus.csv_reader import read_csv_records, read_top
