"""GLiNER: an encoder that reads the names of types with the text, and a head that scores spans."""
