python step.py || exit 4
