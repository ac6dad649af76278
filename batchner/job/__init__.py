"""Running the annotator over a corpus, restartably."""
