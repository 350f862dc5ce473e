#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#
# Runs a job with an xbaton agent on each of its nodes. docs/slurm.md walks through it.
#
#   sbatch train.sbatch python train.py
#   xbaton capture slurm://JOBID --token-file ~/.xbaton-token

# The socket by which the job attaches to its node's agent. /dev/shm is never shared between nodes.
export XBATON_SOCKET=/dev/shm/xbaton-$SLURM_JOB_ID/agent.sock

# One agent on each node. --overlap leaves every CPU to the job, and --gres=none every GPU. If an
# agent fails, the job and the other agents run on.
srun --overlap --gres=none --mpi=none --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
  --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
  --job-name=xbaton-agent --output="xbaton-$SLURM_JOB_ID-%N.log" \
  xbaton agent --listen "0.0.0.0:${XBATON_PORT:-8471}" --token-file ~/.xbaton-token &

srun xbaton run -- "$@"
status=$?

# Gives the agents a moment to hand over a capture that is under way.
agents=$(squeue --steps --jobs="$SLURM_JOB_ID" --noheader --format='%i %j' |
  awk '$2 == "xbaton-agent" { print $1 }')
[ -n "$agents" ] && scancel --signal=TERM "$agents" && timeout 15 tail --pid=$! -f /dev/null
exit $status
