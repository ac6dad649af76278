"""The kit that tests and times batchner on a GPU machine with no network: see its README.md."""
