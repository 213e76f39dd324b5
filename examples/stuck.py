"""The job of train.py, in which one rank takes a lock that it already holds.

errorkit run -n 4 --timeout 20 -- python examples/stuck.py
"""

import threading

from train import RANK, all_reduce, connect

cache_lock = threading.Lock()


def load_batch(step):
    with cache_lock:
        return load_batch(step - 1) if (RANK, step) == (2, 3) else 1.0


peers = connect()
for step in range(6):
    all_reduce(peers, load_batch(step))
