raise KeyError("label")
