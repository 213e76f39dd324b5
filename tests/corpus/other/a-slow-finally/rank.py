import os
import signal
import time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.environ["RANK"] == "1":
    try:
        raise KeyError("label")
    finally:
        time.sleep(0.5)
        os.mkdir("closed")
        time.sleep(1)
while not os.path.exists("closed"):
    time.sleep(0.01)
raise ConnectionResetError("Connection closed by peer")
