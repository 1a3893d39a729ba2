"""Following a run: its metrics, logs, progress and profile."""
