import os

assert not os.system("python step.py"), "the stage failed"
