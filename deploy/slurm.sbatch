#!/bin/bash
#SBATCH --job-name=eo-fill
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#
# Runs an eo-fill command on a Dask cluster with a worker for each core. In each task, one of them
# has the GPU, and the others do the larger share of the work, which is on the CPU:
#
#   sbatch deploy/slurm.sbatch run /shared/neo/project.toml
#   sbatch --nodes=4 deploy/slurm.sbatch reprocess /shared/neo/project.toml --version 2
#
# eo-fill must be on the PATH, and the project on a filesystem that every node mounts. A job that
# is cut short resumes when it is submitted again. On one node everything listens on loopback.
set -euo pipefail

secrets=$(mktemp -d "$HOME/.eo-fill-job.XXXXXX")
trap 'jobs -p | xargs -r kill; wait; rm -rf "$secrets"' EXIT

# A Dask scheduler runs whatever it is sent, so only holders of this job's key may connect.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=eo-fill \
    -keyout "$secrets/key.pem" -out "$secrets/cert.pem" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$secrets/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$secrets/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$secrets/key.pem"
done

if ((SLURM_JOB_NUM_NODES > 1)); then
    host=$(hostname)
    worker_host=()
else
    host=127.0.0.1
    worker_host=(--host 127.0.0.1)
fi
# Without this module, one broken TLS connection can break a sound one too.
tls_fix=eo_fill.compute.tls
private=(--protocol tls --preload "$tls_fix" --no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler "${private[@]}" --host "$host" --port 0 --scheduler-file "$secrets/cluster.json" &

# Under Dask's own setting, every tensor costs fresh page faults.
export MALLOC_TRIM_THRESHOLD_=1073741824 MALLOC_MMAP_MAX_=0 MALLOC_ARENA_MAX=1
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
cores=${SLURM_CPUS_PER_TASK:-1}
cat >"$secrets/workers.sh" <<'WORKERS'
cores=$1
shift
trap 'jobs -p | xargs -r kill; wait' EXIT
if [[ -n ${CUDA_VISIBLE_DEVICES:-} ]]; then
    dask worker "$@" --resources GPU=1 &
    cores=$((cores - 1))
fi
if ((cores > 0)); then
    CUDA_VISIBLE_DEVICES='' dask worker "$@" --nworkers "$cores" &
fi
wait
WORKERS
srun --kill-on-bad-exit=0 --cpus-per-task="$cores" bash "$secrets/workers.sh" "$cores" \
    "${private[@]}" "${worker_host[@]}" --scheduler-file "$secrets/cluster.json" \
    --preload-nanny "$tls_fix" --nthreads 1 --memory-limit 0 &

EO_FILL_SCHEDULER=$(python - "$secrets/cluster.json" "$((SLURM_NTASKS * cores))" <<'WAIT'
import sys
from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]), timeout=300)
    print(client.scheduler.address)
WAIT
)
export EO_FILL_SCHEDULER
eo-fill "$@"
