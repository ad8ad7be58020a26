"""The command line, settings, evaluation, fitting and benchmarks."""
