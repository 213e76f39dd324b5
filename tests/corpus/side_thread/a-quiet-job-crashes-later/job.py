import os
import threading
import time

threading.Thread(target=os.stat, args=["metrics"]).start()
time.sleep(1)
os.abort()
