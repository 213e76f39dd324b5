import subprocess
import sys

if subprocess.call([sys.executable, "step.py"]):
    raise LookupError("page 7 has no text")
