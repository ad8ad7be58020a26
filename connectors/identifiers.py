"""The sizes of ids and names. They are part of stored data, so they must not change."""

DIGEST_BYTES = 16  # bytes of a SHA-256 digest that are kept as an id; 128 bits make collisions negligible
ID_STEM_CHARACTERS = 200  # the limit on an id made from users' text; it leaves room for a suffix
