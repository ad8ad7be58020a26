"""How long to wait before asking an HTTP service again."""

import random
import time
from email.utils import parsedate_to_datetime

_MAX_RETRY_AFTER_SECONDS = 3600.0
_MAX_DOUBLINGS = 20


def retry_after(header: str | None) -> float:
    """Seconds to wait, from a Retry-After header with seconds or a date. 0 if the header is missing or invalid."""
    text = (header or "").strip()
    try:
        seconds = (
            float(text) if text.replace(".", "", 1).isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0
    return min(max(0.0, seconds), _MAX_RETRY_AFTER_SECONDS)


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait before the next try. It has jitter, so senders that failed together do not retry together."""
    return min(2.0 ** min(failures - 1, _MAX_DOUBLINGS), longest) * random.uniform(0.75, 1)
