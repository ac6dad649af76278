"""A model as a finder. Its reading, windows, draft and audit stay behind `ModelFinder`."""
