import os

if not os.path.exists("tried"):
    os.mkdir("tried")
    raise OSError("the mirror is busy")
