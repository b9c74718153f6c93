"""Self-contained HTML pages: one base template, one stylesheet, pictures inline."""
