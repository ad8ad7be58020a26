"""Small helpers for messages that people read."""

# How much outside text an error or a log line quotes.
VALUE_CHARACTERS = 40  # a bad value: enough to find it in its file
CAUSE_CHARACTERS = 300  # another program's error: enough for its cause, but not a whole page of HTML


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def truncated(text: str, most: int) -> str:
    """The first `most` characters, and an ellipsis if there were more."""
    return f"{text[:most]}…" if len(text) > most else text
