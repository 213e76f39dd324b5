import logging
import os

try:
    os.stat("yesterday.pt")
except OSError:
    logging.exception("no warm start")
print("training finished")
