"""A file's text, in pieces of bounded size."""

import io
from collections.abc import Sequence

from doubtline.connectors.decoding import DecodingError, TextReader
from doubtline.connectors.llm.chat import ConversationError
from doubtline.streams import limits

TOO_LONG = f"the record is over the limit of {limits.RECORD_BYTES // 2**20} MB"
_PIECE = 2**16  # characters; a longer line is read in parts, so that it can be refused without loading all of it


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class Text:
    """A piece is a line, or part of a long one. Pieces can be given back, to be read again."""

    def __init__(self, stream: io.BufferedReader, encoding: str | None) -> None:
        self._reader = TextReader(stream, encoding, has_flag=True)
        self._returned: list[str] = []
        self._carried = ""
        self.line = 1  # of the next piece

    def take(self) -> str:
        piece = self._returned.pop() if self._returned else self._read()
        self.line += piece.endswith("\n")
        return piece

    def _read(self) -> str:
        """No piece ends inside an escape: a last, unpaired backslash goes to the next piece."""
        more = self._reader.readline(_PIECE)
        piece, self._carried = self._carried + more, ""
        if more and len(piece) > 1 and (len(piece) - len(piece.rstrip("\\"))) % 2:
            piece, self._carried = piece[:-1], "\\"
        return piece

    def give_back(self, pieces: Sequence[str]) -> None:
        for piece in filter(None, reversed(pieces)):
            self.line -= piece.endswith("\n")
            self._returned.append(piece)

    def rest_of_line(self, piece: str) -> str | None:
        """The line that this piece begins. One that is too long is skipped without being held in memory."""
        pieces, size = [piece], size_of(piece)
        while piece and not piece.endswith("\n"):
            size += size_of(piece := self.take())
            if size <= limits.RECORD_BYTES:
                pieces.append(piece)
        return "".join(pieces) if size <= limits.RECORD_BYTES else None

    def check(self, record: str) -> str:
        """Returns the record, or raises if some of its bytes could not be decoded."""
        try:
            return self._reader.check(record)
        except DecodingError as error:
            raise ConversationError(str(error)) from None

    def release(self) -> None:
        self._reader.release()
