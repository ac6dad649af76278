"""FORWARD"""

from batchner.text.characters import CAPITAL as CAPITAL
from batchner.text.characters import DIGIT as DIGIT
from batchner.text.characters import FLAG as FLAG
from batchner.text.characters import INVISIBLE as INVISIBLE
from batchner.text.characters import LETTER as LETTER
from batchner.text.characters import MARK as MARK
from batchner.text.characters import SPACE as SPACE
from batchner.text.characters import SYMBOL as SYMBOL
from batchner.text.characters import UNSPACED as UNSPACED
from batchner.text.characters import ZERO_WIDTH_JOINER as ZERO_WIDTH_JOINER
from batchner.text.characters import classes_of as classes_of
from batchner.text.characters import is_hangul as is_hangul
