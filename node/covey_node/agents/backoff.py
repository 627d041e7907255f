"""How long to wait before a provider is tried again."""

import random

_FIRST_DELAY_S = 0.5
_MOST_DOUBLINGS = 6


def delay_s(retries_made: int) -> float:
    """Doubles up to about half a minute. The spread keeps turns that failed together from returning together."""
    return _FIRST_DELAY_S * 2.0 ** min(retries_made, _MOST_DOUBLINGS) * random.uniform(0.75, 1)
