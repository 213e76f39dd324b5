import subprocess
import sys
import time

done = subprocess.run([sys.executable, "step.py"], capture_output=True, text=True)
time.sleep(0.6)
raise RuntimeError(done.stderr.splitlines()[-1])
