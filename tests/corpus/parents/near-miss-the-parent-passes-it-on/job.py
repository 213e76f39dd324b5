import subprocess
import sys

if subprocess.run([sys.executable, "step.py"]).returncode:
    raise RuntimeError("the first stage failed")
