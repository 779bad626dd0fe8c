"""Argument parsing and printing. Commands import their work when run, to keep `--help` quick."""
