#!/bin/bash
#SBATCH --requeue
#SBATCH --open-mode=append
# Usage: sbatch --nodes 16 requeue.sbatch torchrun ... train.py
#        sbatch --array 0-99 requeue.sbatch python sweep.py
# Runs the command on every node, and requeues the job or task, three times at most, if a retry can help.

# One task has the array's own id as its SLURM_JOB_ID, and requeueing that would requeue them all.
job=$SLURM_JOB_ID
if [ -n "$SLURM_ARRAY_TASK_ID" ]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi
evidence="$PWD/evidence/$job"
echo "Job started on node $SLURMD_NODENAME" # This divides the runs in the log.

# Without --kill-on-bad-exit, the other nodes would wait out their collective's timeout.
srun --kill-on-bad-exit errorkit run --dir "$evidence" -- "$@" && exit 0
status=$?

errorkit explain "$evidence"
# After a node failure or a preemption Slurm requeues the job itself, and it is then no longer running.
[ "$(squeue --noheader --jobs "$job" --format %T)" = RUNNING ] || exit "$status"

# SLURM_RESTART_COUNT includes those requeues, so this script counts its own.
retries=$(cat "$evidence/.retries" 2> /dev/null || echo 0)
if [ "$retries" -lt 3 ] && [ "$(errorkit explain "$evidence" --field retryable)" = true ]; then
    echo $((retries + 1)) > "$evidence/.retries"
    scontrol requeue "$job"
fi
exit "$status"
