import os
import threading
import time

threading.Thread(target=os.stat, args=["batches"]).start()
time.sleep(1)
raise TimeoutError("no batch came")
