import os
import threading

threading.Thread(target=os.stat, args=["metrics"]).start()
