"""Checks output paths before a long run starts."""

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from doubtline.schemas.errors import DoubtlineError


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuses an output that cannot be written, or that would overwrite an input. `outputs` is keyed by flag."""
    taken = {each: "a file that is being read" for each in inputs if each and str(each) != "-"}
    for flag, path in outputs.items():
        if path is None:
            continue
        if str(path) == "-":
            raise DoubtlineError(f"{flag} needs a file's name, and not -")
        if path.is_dir() or not path.parent.is_dir():
            raise DoubtlineError(f"{flag} {path}: {os.strerror(errno.EISDIR if path.is_dir() else errno.ENOENT)}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise DoubtlineError(f"{flag} {path}: {os.strerror(errno.EACCES)}")
        for other, what in taken.items():
            if (path.is_file() and other.is_file() and path.samefile(other)) or path.resolve() == other.resolve():
                raise DoubtlineError(f"{flag} {path} would overwrite {what}")
        taken[path] = f"what {flag} writes"
