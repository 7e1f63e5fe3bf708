#!/usr/bin/env bash
# One run on several nodes, which goes on from its checkpoint whenever the job is requeued:
#   sbatch slurm-nodes.sbatch task=walker-walk actors.count=8
# Activate the environment with planfleet first. Every node must see it.
#SBATCH --job-name=planfleet
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gpus-per-node=1
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# On a node with no route to the internet, Ray would take 127.0.0.1 for its address. This node's
# own name may resolve to such an address too.
address() {
  { getent ahostsv4 "$1" && hostname -I; } | awk '$1 !~ /^127\./ && !found++ {print $1}'
}
head_ip=$(address "${nodes[0]}")
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Slurm ends these steps with the job. Ray would count the host's CPUs, and nproc counts ours.
# Nodes that shared a temporary folder would delete each other's files.
start_ray() {
  # shellcheck disable=SC2016
  srun --overlap --nodes=1 --ntasks=1 --cpu-bind=none --nodelist="$1" bash -c \
    'exec ray start --block --num-cpus="$(env -u OMP_NUM_THREADS nproc)" \
       --temp-dir="$(mktemp -d /tmp/ray-XXXXXX)" "$@"' ray "${@:2}" &
}
wait_for_nodes() {
  timeout 600 bash -c 'until python -c "$0" "$1" 2> /dev/null; do sleep 2; done' \
    'import ray, sys; ray.init(); sys.exit(len(ray.nodes()) < int(sys.argv[1]))' "$1" ||
    { echo "Ray did not come up on $1 nodes in 10 minutes." >&2; exit 1; }
}
start_ray "${nodes[0]}" --head --node-ip-address="$head_ip" --port=6379 --include-dashboard=false
export RAY_ADDRESS=$head_ip:6379
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$RAY_ADDRESS" --node-ip-address="$(address "$node")"
done
wait_for_nodes "${#nodes[@]}"

# The job's id stays the same when it is requeued, and so does the folder.
planfleet train "$@" run_dir="runs/$SLURM_JOB_NAME-$SLURM_JOB_ID" resume=auto &
driver=$!
# Shortly before the time limit: save, and queue up again.
trap 'kill -TERM "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$driver"
