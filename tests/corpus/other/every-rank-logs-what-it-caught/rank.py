import os
import signal
import sys
import time
import traceback


def train(rank):
    if rank == 1:
        raise KeyError("label")
    while not os.path.exists("closed"):
        time.sleep(0.01)
    time.sleep(0.5 + rank / 5)
    raise RuntimeError("Connection closed by peer")


signal.signal(signal.SIGTERM, signal.SIG_IGN)
time.sleep(0.5)
try:
    train(int(os.environ["RANK"]))
except Exception:
    traceback.print_exc()
os.makedirs("closed", exist_ok=True)
sys.exit(1)
