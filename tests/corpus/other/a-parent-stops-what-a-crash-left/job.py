import atexit
import os
import subprocess
import time

pool = subprocess.Popen(["sh", "-c", "python decode.py; sleep 0.2; sleep 60"], start_new_session=True)
atexit.register(lambda: (time.sleep(0.1), os.system(f"kill -TERM -{pool.pid}"), time.sleep(0.3)))
while not os.path.exists("started"):
    time.sleep(0.05)
time.sleep(2)
raise RuntimeError("the decoder process died")
