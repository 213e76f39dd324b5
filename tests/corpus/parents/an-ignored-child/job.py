import subprocess
import sys
import time

subprocess.run([sys.executable, "-c", "import no_such_kernels"])

for step in range(25):
    print("step", step, "loss 0.5", flush=True)
    time.sleep(0.02)
raise RuntimeError("the solver failed to converge")
