"""Files, object stores, child processes and progress messages."""
