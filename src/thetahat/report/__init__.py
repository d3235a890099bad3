"""Plain tables and numbers as text and HTML."""
