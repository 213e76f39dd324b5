"""errorkit.pth imports this under `errorkit run`, if the job has left the hook's folder off the front of PYTHONPATH.

Python is about to import `sitecustomize`, and finds the hook's there. That takes the folder off sys.path again.
"""

import os
import sys

if "sitecustomize" not in sys.modules:
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "errorkit", "capture", "boot"))
