"""Turns a file's bytes into text. Every file that users give us is decoded here.

Unicode and Western Windows text are read as they are. Any other encoding has to be named, because a wrong guess
would silently change users' words.
"""

import codecs
import io
import re
from collections import deque

from doubtline.schemas.errors import DoubtlineError

BYTE_ORDER_MARK = "\ufeff"
_WESTERN = "cp1252"
# The encodings in which Windows programs save text.
_CODE_PAGES = ("cp874", "cp932", "cp949", "gb18030", "big5hkscs", *(f"cp125{digit}" for digit in range(8)))
_LOOK_ALIKES = "cp1250", "cp1254"  # Central European and Turkish, which differ from Western text in only a few letters
_OTHERS_WEIGHT = 0.8  # other encodings must score clearly higher, since short Western text often fits them by chance
# Known by a byte-order mark, or else by where the zero bytes of two ASCII characters fall.
_UNICODE = {
    rb"\xef\xbb\xbf": "utf-8",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"[\t-~]\0[\t-~]\0": "utf-16-le",
    rb"\0[\t-~]\0[\t-~]": "utf-16-be",
}
_LOOKAHEAD_CHARACTERS = 4 * 2**20  # held in memory while the encoding is decided
# Text is UTF-8 if this share of its non-ASCII byte runs is valid UTF-8. In other encodings, few runs are valid.
_UTF8_SHARE = 0.4
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_ASCII = re.compile("[^\0-\x7f]+")
_NEAR_UNDECODED = re.compile("[^\n\udc80-\udcff]{0,40}[\udc80-\udcff][^\n]{0,40}")
# ASCII with a few symbols. chardet relies on letters, so it can only guess about such text.
_ENGLISH = re.compile("(?:[\0-\x7f\xa0°±²©®™§€‘’“”•…–—]|[£¼½](?![A-Za-z]))*+")
_PREVIEW = re.compile(r"\w{0,12}[^\0-\x7f][^\n\"]{0,30}")
_ERROR_HANDLER = "doubtline-mark"
codecs.register_error(_ERROR_HANDLER, lambda error: ("\udc81", getattr(error, "end", 0)))


class DecodingError(DoubtlineError):
    pass


class TextReader:
    """Reads lines, which all end in `\\n`. Undecodable bytes are marked, so only their record is rejected.

    `has_flag` says whether the command has `--encoding`, which an error may then recommend.
    """

    def __init__(self, stream: io.BufferedReader, encoding: str | None = None, has_flag: bool = False) -> None:
        opening = stream.peek(4)
        known = next((name for pattern, name in _UNICODE.items() if re.match(pattern, opening)), encoding)
        self._encoding, self._is_decided, self._has_flag = known or "utf-8", bool(known), has_flag
        self._text = io.TextIOWrapper(stream, self._encoding, _ERROR_HANDLER if known else "surrogateescape")
        self._ahead: deque[str] = deque()
        self._is_western = False
        self._advice = "the text is damaged, or it needs another --encoding"

    def readline(self, size: int) -> str:
        """A line, or the first `size` characters of a longer one. Empty at the end of the file."""
        line = self._ahead.popleft() if self._ahead else self._text.readline(size)
        if line.isascii():
            return line
        if not self._is_decided and _UNDECODED.search(line):
            self._decide(line, size)
        self._is_decided = True
        if self._is_western:
            return _bytes_of(line).decode(_WESTERN, _ERROR_HANDLER)
        # Concatenated files have byte-order marks in the middle too.
        return line.lstrip(BYTE_ORDER_MARK) or self.readline(size)

    def _decide(self, line: str, size: int) -> None:
        held = 0
        while held < _LOOKAHEAD_CHARACTERS and (more := self._text.readline(size)):
            self._ahead.append(more)
            held += len(more)
        text = "".join(each for each in (line, *self._ahead) if not each.isascii())
        runs = _NOT_ASCII.findall(text)
        if sum(not _UNDECODED.search(each) for each in runs) >= _UTF8_SHARE * len(runs):
            return  # it is UTF-8, with some damage
        sample = _bytes_of("\n".join(_NEAR_UNDECODED.findall(text)))
        competitor = _competing_encoding(sample)
        self._is_western = competitor is None
        if competitor:
            self._advice = (
                f"name its encoding with --encoding: as {competitor} it reads {_preview(sample, competitor)!r}, "
                f"and as {_WESTERN} {_preview(sample, _WESTERN)!r}"
            )

    def check(self, text: str) -> str:
        """Returns text that was read here, or raises if some of its bytes could not be decoded."""
        if text.isascii() or not (byte := _UNDECODED.search(text)):
            return text
        column = byte.start() - text.rfind("\n", 0, byte.start())
        advice = self._advice if self._has_flag else "save the file as UTF-8"
        raise DecodingError(f"not {self._encoding.upper()} at column {column}; {advice}")

    def release(self) -> None:
        """Leaves the stream open for its owner."""
        if not self._text.closed:
            self._text.detach()


def decode(data: bytes, encoding: str | None = None, has_flag: bool = False) -> str:
    """A whole file's text. The error names the first line that cannot be decoded."""
    reader = TextReader(io.BufferedReader(io.BytesIO(data)), encoding, has_flag)
    lines: list[str] = []
    try:
        while line := reader.readline(len(data)):
            lines.append(reader.check(line))
    except DecodingError as error:
        raise DecodingError(f"line {len(lines) + 1} is {error}") from None
    except UnicodeError as error:  # a codec that takes no error handler, or UTF-16 with no byte-order mark
        raise DecodingError(f"it is not {encoding}: {error}") from None
    return "".join(lines)


def without_mark(data: bytes) -> bytes:
    """Removes the byte-order mark from text that must be UTF-8, such as a request's body."""
    return data.removeprefix(codecs.BOM_UTF8)


def check_encoding(name: str | None) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        raise DoubtlineError(f"--encoding {name}: expected a name such as cp1250, gbk or shift_jis") from None


def _competing_encoding(sample: bytes) -> str | None:
    """An encoding that decodes the sample differently from cp1252, and fits it at least as well."""
    western = sample.decode(_WESTERN, "replace")
    if _ENGLISH.fullmatch(western):
        return None
    import chardet  # its models take a while to load, and most files are UTF-8

    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES, compat_names=False)
    scores = {
        name: each["confidence"] * (1 if name in _LOOK_ALIKES else _OTHERS_WEIGHT)
        for each in guesses
        if (name := each["encoding"]) and sample.decode(name, "replace") != western
    }
    western_score = max((each["confidence"] for each in guesses if each["encoding"] not in scores), default=0)
    best_first = sorted(scores, key=scores.__getitem__, reverse=True)
    return next((name for name in best_first if scores[name] >= western_score), None)


def _preview(sample: bytes, encoding: str) -> str:
    found = _PREVIEW.search(sample.decode(encoding, "replace"))
    return found[0] if found else ""


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
