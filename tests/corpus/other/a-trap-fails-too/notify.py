raise KeyError("SPOOL")
