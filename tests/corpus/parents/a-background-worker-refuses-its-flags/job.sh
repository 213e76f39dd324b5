python worker.py --shards 8 &
wait
python client.py
