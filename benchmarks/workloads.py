"""The inputs of the benchmarks."""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path

from errorkit.capture.snapshot import snapshot

CHILDREN = """
import subprocess, sys, time
times = []
for _ in range(60):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "pass"])
    times.append(time.perf_counter() - began)
print(min(times))
"""
SPIN = "print(flush=True)\nwhile True: sum(n * n for n in range(1000))"
GLOO = """
import os, torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo")
print(flush=True)
while True:
    dist.all_reduce(torch.rand(256, 256) @ torch.rand(256, 256))
"""


def fail(depth, error=None):
    # Python folds a line that repeats in a traceback, so two take turns.
    if depth % 2:
        if depth == 1:
            raise error or ValueError("batch 17 has 0 rows")
        return fail(depth - 1, error)
    return fail(depth - 1, error)


def lost_peer(rank):
    return f"[../gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.{rank // 2048}.{rank // 8 % 256}]:{20000 + rank % 9973}"  # noqa: E501


def traceback(rank, error, frames):
    lines = ["Traceback (most recent call last):"]
    for depth in range(frames):
        lines += [f'  File "/opt/venv/lib/python3.11/site-packages/torch/nn/m{depth}.py", line {depth + 7}, in forward']
        lines += ["    return self._call_impl(*args, **kwargs)", "           " + "^" * 32]
    return "".join(f"[rank{rank}]: {line}\n" for line in [*lines, error])


def training_log(path, size, newline="\n"):
    block = "".join(
        f"2026-03-09 14:{n // 60 % 60:02}:{n % 60:02} INFO step {n} loss={3 / (n + 1):.4f} lr=3.0e-04 tokens/s={n * 7 % 9000}{newline}"  # noqa: E501
        for n in range(15_000)
    )
    with open(path, "w") as file:
        for _ in range(size // len(block)):
            file.write(block)
        file.write(traceback(1, "KeyError: 'label'", 10).replace("\n", newline))


def sweep(folder, jobs, failing, words="step {n} loss={value:.4f} lr=3.0e-04 tokens/s={count}"):
    """An array's logs, of 100 KB each. One in `failing` ends in one of three errors."""
    os.mkdir(folder)
    errors = ("KeyError: 'label'", "OSError: [Errno 28] No space left on device", "ValueError: batch {} has 0 rows")
    bodies = [
        "".join(
            f"2026-03-09 14:{n // 60 % 60:02}:{n % 60:02} INFO {words.format(n=n, value=seed / (n + 1), count=n * seed % 9000)}\n"  # noqa: E501
            for n in range(2500)
        )
        for seed in range(1, 98)
    ]
    for job in range(jobs):
        body = bodies[job % 97][:100_000].rpartition("\n")[0]
        end = traceback(0, errors[job % 3].format(job), 10) if job % failing == 0 else "Training finished\n"
        Path(folder, f"slurm-77_{job}.out").write_text(f"Running on n{job % 49}\n{body}\n{end}")


def crowd_log(path, ranks, frames=15, distinct=False):
    with open(path, "w") as file:
        for rank in range(ranks):
            word = "".join(chr(ord("g") + int(digit)) for digit in str(rank))
            error = f"ValueError: no column {word}" if distinct or rank == 777 else f"RuntimeError: {lost_peer(rank)}"
            file.write(traceback(rank, error, frames))


def interleave(path, ranks):
    """Write a crowd's log again with its ranks taking turns, a line each. In a second copy, each line has its time."""
    lines = Path(path).read_text().splitlines(keepends=True)
    each = len(lines) // ranks
    lines = [line for turn in range(each) for line in lines[turn::each]]
    Path(f"interleaved-{path}").write_text("".join(lines))
    Path(f"timed-{path}").write_text("".join(f"{clock(37 * n)} {line}" for n, line in enumerate(lines)))


def clock(microseconds):
    return (datetime(2026, 3, 9, 14) + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds") + "Z"


def progress_bars(path, size, to_a_line):
    """Each epoch is one line, which tqdm redraws. The last ends in an error."""
    line = "".join(
        f"\rEpoch 3: {100 * n // to_a_line:3}%|{'█' * (10 * n // to_a_line):10}| {n}/{to_a_line} "
        f"[{n // 600:02}:{n // 10 % 60:02}<{(to_a_line - n) // 600:02}:{-n // 10 % 60:02}, {9 + n % 97 / 50:.2f}it/s, loss={3 / (n + 1):.3f}]"  # noqa: E501
        for n in range(to_a_line)
    )
    Path(path).write_text(f"{line}\n" * (size // len(line.encode())) + traceback(1, "KeyError: 'label'", 10))


def logged_errors(path, count):
    """A loop logs a traceback for each bad sample and goes on, until another error ends it."""
    with open(path, "w") as file:
        for n in range(count):
            logged = traceback(0, f"OSError: cannot identify image file 'shard-{n // 1000}/{n}.jpg'", 3)
            file.write(f"{clock(9001 * n)} ERROR could not load sample {n}\n{logged.replace('[rank0]: ', '')}")
            file.write(f"{clock(9001 * n + 70)} INFO step {n} loss={3 / (n + 1):.4f}\n")
        file.write(traceback(1, "KeyError: 'label'", 10))


def records(ranks):
    """Yield each rank's record, as errorkit writes it. Rank 777 is the cause, and each other's message differs."""
    texts = []
    for error in (RuntimeError("@message@"), KeyError("label")):
        try:
            fail(10, error)
        except Exception as caught:
            texts.append(json.dumps(snapshot(caught)))
    for rank in range(ranks):
        record = json.loads(texts[rank == 777].replace("@message@", lost_peer(rank)))
        record["errorkit"].update(rank=rank, local_rank=rank % 8, pid=rank + 1, host=f"n{rank // 8}", world_size=ranks)
        yield rank, json.dumps(record)


def error_files(folder, ranks):
    os.mkdir(folder)
    for rank, text in records(ranks):
        Path(folder, f"{rank}.json").write_text(text)
    return [f"{folder}/{rank}.json" for rank in range(ranks)]


def run_folder(folder, ranks):
    for rank, text in records(ranks):
        node, host, pid = Path(folder, "0001-job", f"node-{rank // 8}"), f"n{rank // 8}", rank + 1
        if rank % 8 == 0:
            node.mkdir(parents=True)
            rows = [{"pid": 10**6, "name": "torchrun", "exit_code": 1}]
            rows += [{"pid": pid + n, "parent": 10**6, "exit_code": 1, "ended_ns": 2 * 10**18} for n in range(8)]
            record = {"errorkit_node": 1, "host": host, "nodes": ranks // 8, "exit_code": 1, "processes": rows}
            (node / "node.json").write_text(json.dumps(record))
        (node / f"{pid}-1.json").write_text(text)
        who = f"pid={pid}\tparent={10**6}\thost={host}\trank={rank}\tlauncher=torchrun\tname=train.py\targuments=1"
        (node / f"{pid}-1.journal").write_text(f"@process\t{who}\ttime=1\n@exit\tcode=1\ttime={2 * 10**18}\n")


def hung_folder(folder, ranks):
    """Rank 777 is stuck, and the others wait for it, 20 calls deep."""
    stop = 18 * 10**17
    for rank in range(ranks):
        node, pid, since = Path(folder, "0001-job", f"node-{rank // 8}"), rank + 2, stop - 600 * 10**9 + rank
        if rank % 8 == 0:
            node.mkdir(parents=True)
            record = {"errorkit_node": 1, "host": node.name, "exit_code": 143, "time_ns": stop}
            record["stop"] = {"kind": "cancelled", "message": "told to stop", "time_ns": stop}
            (node / "node.json").write_text(json.dumps(record))
        last = "/app/data.py" if rank == 777 else "/env/site-packages/torch/distributed/distributed_c10d.py"
        calls = "".join(
            f"@call\tfile={file}\tfunction=f{n}\tline={n + 1}\tentered={since}\tarrived={since}\n"
            for n, file in enumerate(["/app/train.py"] * 19 + [last])
        )
        (node / f"{pid}-1.stack").write_text(
            f"@sample\ttime={stop}\tprogress={since}\n@thread\tasleep={since}\n{calls}"
        )
        (node / f"{pid}-1.journal").write_text(
            f"@process\tpid={pid}\trank={rank}\tname=train.py\targuments=1\ttime=1\n"
        )
