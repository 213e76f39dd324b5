import multiprocessing
import os
import time

if __name__ == "__main__":
    preview = multiprocessing.Process(target=os.stat, args=["preview"])
    preview.start()
    preview.join()
    time.sleep(0.6)
    raise KeyError("label")
