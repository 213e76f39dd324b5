python warm.py
python publish.py --stage canary
