"""The sizes of ids and names. They are part of stored data, so they must not change."""

DIGEST_BYTES = 16  # of a SHA-256 that serves as an id: 128 bits do not collide
ID_STEM_CHARACTERS = 200  # of a name that is made from users' text, which leaves room for a suffix within an id's limit
