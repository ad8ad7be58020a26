"""The commands that do one job and exit."""
