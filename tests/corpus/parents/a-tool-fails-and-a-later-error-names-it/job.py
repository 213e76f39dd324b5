import subprocess
import time

subprocess.call(["false"])
time.sleep(0.6)
raise ValueError("the setting must be true or false")
