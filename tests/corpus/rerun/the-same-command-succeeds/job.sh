python fetch.py || python fetch.py
exit 1
