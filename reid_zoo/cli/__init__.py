"""The reid-zoo command. Each module parses, calls and prints."""
