raise OSError("the mirror is busy")
