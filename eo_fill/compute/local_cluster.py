"""The Dask cluster of a run that names no scheduler. Runs as a child process."""

import multiprocessing
import os
import shutil
import sys
import threading
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Security, SpecCluster
from distributed.system import MEMORY_LIMIT

from eo_fill.compute import tls  # noqa: F401 (it acts on import, in the workers too)
from eo_fill.compute.child_process import announcer, wait_for_run_to_end
from eo_fill.config.tables import ComputeConfig

MEMORY_PER_WORKER = 4 * 2**30
# Dask has glibc hand freed memory back at once, so that every tensor costs fresh page faults.
# With these it keeps one heap for allocations of any size, in huge pages.
KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def visible_gpus() -> list[str]:
    """Each usable GPU, as CUDA_VISIBLE_DEVICES names it."""
    if not shutil.which("nvidia-smi"):  # spares other machines the import
        return []
    import torch

    count = torch.cuda.device_count()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(index) for index in range(count)]


def worker_options(config: ComputeConfig, gpus: list[str]) -> list[dict[str, Any]]:
    """One worker for each core that there is memory for. The first ones have a GPU each."""
    chosen = gpus[: config.gpus][: config.workers]
    count = config.workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // MEMORY_PER_WORKER))
    with_gpu = [{"env": {"CUDA_VISIBLE_DEVICES": gpu}, "resources": {"GPU": 1}} for gpu in chosen]
    return with_gpu + [{"env": {"CUDA_VISIBLE_DEVICES": ""}}] * (count - len(chosen))


def _end_with_run() -> None:
    wait_for_run_to_end()
    # Tasks are safe to repeat, so there is nothing to gain from a slow, orderly shutdown.
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
    os._exit(0)


def main(config: ComputeConfig) -> None:
    announce = announcer()
    watcher = threading.Thread(target=_end_with_run, daemon=True)
    watcher.start()
    os.environ.update(KEEP_FREED_MEMORY)
    dask.config.set({"distributed.worker.profile.enabled": False})  # no dashboard would show it
    # A scheduler runs whatever it is sent, so other users of this machine must not reach it.
    security = Security.temporary()
    private = {
        "host": "127.0.0.1",
        "protocol": "tls://",
        "security": security,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    # Dask counts memory-mapped caches against a limit, and would kill healthy workers.
    each_worker = private | {"nthreads": 1, "memory_limit": 0}
    workers = worker_options(config, visible_gpus())
    cluster = SpecCluster(
        scheduler={"cls": Scheduler, "options": private | {"port": 0}},
        workers={
            index: {"cls": Nanny, "options": each_worker | options}
            for index, options in enumerate(workers)
        },
        security=security,
    )
    credentials = ("tls_ca_file", "tls_client_cert", "tls_client_key")
    announce([cluster.scheduler_address, {key: getattr(security, key) for key in credentials}])
    watcher.join()


if __name__ == "__main__":
    main(ComputeConfig.model_validate_json(sys.argv[1]))
