import signal
import sys
import time

signal.signal(signal.SIGTERM, lambda number, frame: sys.exit("shutting down"))
print(flush=True)
time.sleep(600)
