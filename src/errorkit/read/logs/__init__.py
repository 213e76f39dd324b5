"""Logs, read into `Evidence`.

`decode` gives the bytes, `scan` finds the places worth reading, `lines` and `prefixes` undo what happened to them
on the way, `reader` hands each line to the parser of its format, and `accounts` adds what followed each error.
"""
