"""The four planning questions. Each resolves its parameters once, and words one answer."""
