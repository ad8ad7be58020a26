"""Everything that faces outward: log readers, verdict files and the NLI runtime."""
