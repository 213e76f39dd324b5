import subprocess
import sys

if subprocess.call(["sh", "-c", "no-such-tool"]):
    sys.exit(1)
