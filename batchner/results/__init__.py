"""An output read back: documents, tables, HTML pages, and the files that other programs take."""
