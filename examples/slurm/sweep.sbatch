#!/bin/bash
# Runs a sweep on the nodes of a Slurm job. With the project's environment active:
#
#     sbatch [--nodes=8 --gpus-per-node=4 ...] sweep.sbatch SPEC [OPTIONS OF THE LAUNCH]
#
# Two minutes before the time limit the sweep stops in order. Submit it again to resume.
#
#SBATCH --job-name=sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --no-kill
set -euo pipefail

# A mistake in the spec or the options ends the job here, before any Ray starts.
python -m sweeps.launch "$@" --dry-run >/dev/null

# The token, the ports and the temp folder are this job's own: other jobs may run on the same nodes.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
temp=$(mktemp -d "${RAY_TMPDIR:-/tmp}/ray-XXXXXX")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token temp
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
unset RAY_ADDRESS
# Of the two minutes, the stages get this long to save. The rest is for their files and the tables.
export SWEEPS_GRACE=${SWEEPS_GRACE:-90s}

# Holds a Ray node until SIGTERM. Ray gives up on a slow start, as from a cold file system, so it gets three tries.
ray_node() {
    mkdir -p -m 700 "$temp"
    trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$temp"; exit 0' TERM
    # By itself Ray takes the address of the route to the internet, which a compute node may not have.
    ip=$(python -c 'import socket; print(socket.gethostbyname(socket.gethostname()))')
    log=$(mktemp "$temp/start-XXXXXX")
    for _ in 1 2 3; do
        ray start --block --object-store-memory=500000000 --min-worker-port=0 --max-worker-port=0 \
            --dashboard-agent-listen-port=0 --node-ip-address="$ip" "$@" >"$log" 2>&1 &
        wait $! || tail -n 20 "$log" >&2
    done
    return 1
}
export -f ray_node

stop_ray() {
    trap '' TERM
    scancel --quiet --signal=TERM "$SLURM_JOB_ID" || true # reaches the nodes, and not this script
    wait "${nodes:-}" 2>/dev/null || true
    kill "$head" 2>/dev/null || true
    wait "$head" || true
}

# The head runs no stages. Without this file in its home, it asks the clouds' metadata addresses who hosts it.
echo '{}' >"$temp/ray_bootstrap_config.yaml"
unused=$(python -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())') HOME=$temp \
    ray_node --head --port=0 --ray-client-server-port="$unused" --temp-dir="$temp" --num-cpus=0 --num-gpus=0 &
head=$!
trap stop_ray EXIT
until [ -s "$temp/ray_current_cluster" ]; do
    kill -0 "$head" 2>/dev/null || { echo "Ray's head did not start." >&2; exit 1; }
    sleep 1
done
address=$(<"$temp/ray_current_cluster")

# Ray would count the whole machine's cores and memory. It finds the job's GPUs by itself.
share=(--num-cpus="$SLURM_CPUS_PER_TASK")
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
((megabytes == 0)) || share+=(--memory=$((megabytes << 20)))
srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 \
    bash -c 'ray_node "$@"' ray_node --address="$address" "${share[@]}" &
nodes=$!

timeout --foreground 10m python - "$address" <<'EOF' || echo "Not every node has joined. Going on with the others." >&2
import os, sys, time
import ray

ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < 1 + int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
EOF

# Slurm's signal comes to this shell, and interrupts `wait`. The job ends with the launcher's exit status.
python -m sweeps.launch "$@" --address "$address" &
launcher=$!
trap 'kill "$launcher"' TERM
wait "$launcher" || wait "$launcher"
