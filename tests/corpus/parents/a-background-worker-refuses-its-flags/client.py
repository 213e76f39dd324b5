raise TimeoutError("no worker came")
