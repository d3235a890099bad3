"""The parts of a result to and from JSON. Reading takes numbers and text, checks each field, and runs nothing.

`files` is the entry. `document` is the file around the content, `schema` the content's top level, and each other module
writes and reads one field of it. docs/saved-format.md describes the format.
"""
