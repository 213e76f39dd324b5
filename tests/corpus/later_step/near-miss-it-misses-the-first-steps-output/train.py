import os

os.stat("corpus.txt")
