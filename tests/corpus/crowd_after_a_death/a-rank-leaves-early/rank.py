import os
import signal
import time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.environ["RANK"] == "1":
    os.mkdir("gone")
else:
    while not os.path.exists("gone"):
        time.sleep(0.01)
    time.sleep(0.5)
    raise RuntimeError("ring exchange returned state 4")
