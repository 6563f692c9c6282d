#!/usr/bin/env bash
# Usage: sbatch sweep.sbatch erf_schedule --data PATH --out SHARED_DIRECTORY
# Python 3.14 with orchestrator[cluster] must be on the PATH.
# The same command resumes the sweep, and so does a requeue.
#SBATCH --job-name=orchestrator
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# If this file is in its home directory, Ray's head does not query the cloud providers' metadata addresses.
head_home=$(mktemp -d)
echo '{}' >"$head_home/ray_bootstrap_config.yaml"

# This script runs on the first node, which is the head.
head=$(hostname)
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
node_options=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --min-worker-port=0 --max-worker-port=0)
HOME=$head_home ray start --head --port="$port" --include-dashboard=false "${node_options[@]}" &
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$head_home"' EXIT

if ((SLURM_JOB_NUM_NODES > 1)); then
    worker_count=$((SLURM_JOB_NUM_NODES - 1))
    srun --overlap --nodes="$worker_count" --ntasks="$worker_count" --relative=1 ray start --address="$head:$port" "${node_options[@]}" &
fi

# Wait until all nodes have joined.
timeout 300 python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

orchestrator sweep "$@" --address "$head:$port" &
sweep_pid=$!
# Slurm sends SIGTERM to this script 60 s before the time limit.
trap 'kill -TERM "$sweep_pid"; wait "$sweep_pid"' TERM
wait "$sweep_pid"
