#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#
# Runs a job with an xbaton agent on each of its nodes. docs/slurm.md walks through it.
#
#   sbatch train.sbatch python train.py
#   xbaton capture slurm://JOBID --token-file ~/.xbaton-token

xbaton slurm -- srun "$@"
