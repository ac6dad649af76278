"""FORWARD"""

from batchner.finders.finder import scaled as scaled
from batchner.text.pieces import PIECE_CHARACTERS as PIECE_CHARACTERS
from batchner.text.pieces import pieces_of as pieces_of
from batchner.text.pieces import portions_of as portions_of
