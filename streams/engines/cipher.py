"""Encrypts stored state with AES-256-GCM, under a key derived from `DOUBTLINE_STATE_KEY`."""

import hashlib
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from doubtline.schemas.errors import DoubtlineError

_SEALED = b"\xe1"  # no plain value starts with it
_SALT_BYTES = 16


class Cipher:
    """With no secret, values pass through unchanged. Plain values are always readable, so a key can be added later."""

    def __init__(self, secret: str | None = None) -> None:
        raw = secret.encode(errors="surrogateescape") if secret else b""
        self._key = hashlib.scrypt(raw, salt=b"doubtline state", n=2**14, r=8, p=1, dklen=32) if raw else None
        self.key_check = hmac.digest(self._key, b"check", "sha256") if self._key else None

    def verify(self, key_check: bytes | None, what: str) -> None:
        if key_check is not None and key_check != self.key_check:
            cause = "is not the key that it was written with" if self._key else "is not set"
            raise DoubtlineError(f"{what} is encrypted, and DOUBTLINE_STATE_KEY {cause}; nothing was changed")

    def seal(self, value: bytes, row: bytes) -> bytes:
        """Encrypts a value. It can be decrypted only for the same row."""
        if self._key is None:
            return value
        salt = os.urandom(_SALT_BYTES)
        return _SEALED + salt + _single_use_key(self._key, salt).encrypt(bytes(12), value, row)

    def open(self, stored: bytes, row: bytes) -> bytes:
        if not stored.startswith(_SEALED):
            return stored
        if self._key is None:
            raise DoubtlineError("the state is encrypted, and DOUBTLINE_STATE_KEY is not set")
        try:
            return _single_use_key(self._key, stored[1 : 1 + _SALT_BYTES]).decrypt(
                bytes(12), stored[1 + _SALT_BYTES :], row
            )
        except InvalidTag:
            raise DoubtlineError("a row of the state is damaged, or was written with another key") from None


def _single_use_key(key: bytes, salt: bytes) -> AESGCM:
    """Derives a key for one value. One key is safe for only 2**32 random nonces, and a busy worker needs more."""
    return AESGCM(hmac.digest(key, salt, "sha256"))


PLAIN = Cipher()
