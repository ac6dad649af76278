"""An output as the files that spreadsheets, labelling tools and trainers take."""
