"""How long to wait before asking an HTTP service again."""

import random
import time
from email.utils import parsedate_to_datetime

_LONGEST_ASKED = 3600.0


def retry_after(header: str | None) -> float:
    """Seconds, from either form of the header; 0 if there is none to read."""
    text = (header or "").strip()
    try:
        seconds = (
            float(text) if text.replace(".", "", 1).isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0
    return min(max(0.0, seconds), _LONGEST_ASKED)


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait before the next try. It has jitter, so senders that failed together do not retry together."""
    return min(2.0 ** min(failures - 1, 20), longest) * random.uniform(0.75, 1)
