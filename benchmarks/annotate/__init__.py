"""`batchner annotate` beside its peers: `python -m benchmarks.annotate --help`."""
