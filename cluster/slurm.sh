#!/usr/bin/env bash
# A run on Slurm that outlasts time limits and preemption. With distrl on the PATH:
#   sbatch cluster/slurm.sh runs/dribbling dribbling-ddpg collect.workers=20 replay.shards=3
#SBATCH --job-name=distrl
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out=${1:?give the run folder, a config and any key=value settings}
shift

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$SLURMD_NODENAME
# Debian's hosts file maps a node's own name to 127.0.1.1, which other nodes cannot reach.
ip=$({ getent ahostsv4 "$head" || true; hostname -I | tr ' ' '\n'; } | awk '/^[0-9]+\./ && !/^127\./ && !n++ {print $1}')
: "${ip:?$head has no IPv4 address outside loopback}"
port=$((20000 + SLURM_JOB_ID % 10000))
address=$ip:$port
# Slurm ends Ray with the job. `ray stop` would also end other jobs' Rays on these nodes.
ray_start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --temp-dir="/tmp/ray-$SLURM_JOB_ID")
ray_start+=(--object-store-memory=2000000000) # Replay is outside the store, and both count towards --mem.
step=(srun --overlap --cpus-per-task="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
  "${ray_start[@]}" --head --node-ip-address="$ip" --port="$port" --include-dashboard=false &
timeout 120 bash -c "until ray health-check --address=$address 2>/dev/null; do sleep 2; done"
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" --kill-on-bad-exit=0 --wait=0 \
    "${ray_start[@]}" --address="$address" &
  # Shards are assigned to the nodes that have joined when the run starts.
  timeout 300 python - "$address" "$SLURM_JOB_NUM_NODES" <<'END' || echo "Not every node has joined Ray." >&2
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
END
fi

distrl train "$@" ray.address="$address" ray.wait_seconds=300 --out "$out" --resume-if-exists &
driver=$!

# USR1 comes two minutes before the time limit, while Ray is still there to be saved from.
out_of_time=false
trap 'out_of_time=true; kill -TERM "$driver"' USR1
trap 'kill -TERM "$driver"' TERM
status=0
wait "$driver" || status=$?
while kill -0 "$driver" 2>/dev/null; do # A signal ended the wait, and the run is being saved.
  status=0
  wait "$driver" || status=$?
done
if $out_of_time && ((status != 0)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
