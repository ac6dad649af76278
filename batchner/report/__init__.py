"""Looking at results: documents for the terminal, a frame of entities, and HTML pages."""
