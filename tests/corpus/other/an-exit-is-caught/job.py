import contextlib
import os
import sys
import time

with contextlib.suppress(SystemExit):
    sys.exit("no plugin is set up")
time.sleep(1)
os.kill(os.getpid(), 9)
