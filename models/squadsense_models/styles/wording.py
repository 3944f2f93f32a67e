"""Numbers and lists in the words that names and reports use."""

import math
from collections.abc import Sequence

_LONGEST_WORD = 24


def gain(log_ratio: float) -> str:
    """A difference in log outcome, as the change in the outcome itself."""
    ratio = math.exp(min(log_ratio, 30))
    return f"{ratio:,.1f} times" if ratio >= 3 else f"{round(100 * (ratio - 1)):+d}%"


def against(log_ratio: float) -> str:
    """The same, as words to go before what it is measured against."""
    words = gain(log_ratio)
    if words.endswith("times"):
        return f"{words} as much as"
    return "as much as" if words == "+0%" else f"{words[1:]} {'more' if log_ratio > 0 else 'less'} than"


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def shortened(word: str) -> str:
    return word[:_LONGEST_WORD]
