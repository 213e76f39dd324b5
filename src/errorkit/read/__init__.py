"""Error files, run folders and logs, read into `Evidence`.

Readers choose the last attempt, and a log's likeliest fatal message. They give no role, and name no root cause.
"""
