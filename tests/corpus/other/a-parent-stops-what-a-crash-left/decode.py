import ctypes

open("started", "w").close()
ctypes.string_at(0)
