"""GLiNER in batchner and in the `gliner` package, on the shape of gliner_small."""
