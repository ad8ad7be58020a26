"""Writes the fitted values into a copy of the starting policy, keeping its other settings and comments."""

import os
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from doubtline.connectors.decoding import decode
from doubtline.ops.evaluation.calibrate.fitting import carried
from doubtline.streams.policy import Calibration, Rules


def write_policy(out: Path, base: Path | None, old: Rules, new: Rules, note: str) -> None:
    assert isinstance(new.calibration, Calibration)
    document: Any = tomlkit.parse(decode(base.read_bytes()) if base else "")
    for table in document.get("overrides", ()):
        for name in ("review_at", "block_at"):
            if name in table:
                table[name] = carried(table[name], old, new.calibration)
    if base and base.parent.resolve() != out.parent.resolve():  # rule paths are relative to the policy's folder
        for actions in (table.get("actions", {}) for table in (document, *document.get("overrides", ()))):
            if "rules" in actions:
                files = ((base.parent / name).resolve() for name in actions["rules"])
                actions["rules"] = [os.path.relpath(each, out.parent.resolve()) for each in files]
    document.pop("calibration", None)
    document.update(review_at=new.review_at, block_at=new.block_at)
    document["calibration"] = msgspec.to_builtins(new.calibration)
    document["calibration"].comment(note)
    out.write_text(tomlkit.dumps(document), encoding="utf-8")
