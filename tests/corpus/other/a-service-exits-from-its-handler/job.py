import subprocess
import sys

service = subprocess.Popen([sys.executable, "service.py"], stdout=subprocess.PIPE)
service.stdout.readline()
service.terminate()
service.wait()
raise KeyError("label")
