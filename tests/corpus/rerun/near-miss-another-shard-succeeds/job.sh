echo a b | xargs -n1 python fetch.py
