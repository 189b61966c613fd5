"""Self-contained HTML pages for a bug report. They hold no script, and load nothing."""
