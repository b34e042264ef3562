"""The deployment files, as far as they can be run without a container engine or Slurm."""

import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from eo_fill.compute.local_cluster import KEEP_FREED_MEMORY
from eo_fill.config.tables import ScheduleConfig
from tests import servers
from tests import tiny_project as tiny

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())


def test_compose_publishes_two_ports_and_only_on_loopback():
    services = COMPOSE["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:4200:4200", "127.0.0.1:8080:8080"]
    assert not any("network_mode" in service for service in services)


def test_compose_has_cpu_and_gpu_workers_set_up_as_a_local_clusters_are():
    cpu, gpu = (COMPOSE["services"][name] for name in ("dask-workers-cpu", "dask-worker-0"))
    for service in (cpu, gpu):
        assert service["environment"] == KEEP_FREED_MEMORY
        assert {"--nthreads=1", "--memory-limit=0"} <= set(service["command"])
        assert [volume["target"] for volume in service["volumes"]] == ["/project"]
    assert set(cpu["command"]) ^ set(gpu["command"]) == {
        "--nworkers=${CPU_WORKERS:-4}",
        "--resources=GPU=1",
    }


def test_the_flow_workers_commands_deploy_a_monthly_run_that_works(flows, published, prefect_url):
    tiny.deliver(published, "rain", "2004-01")
    *shell, script = COMPOSE["services"]["flow-worker"]["command"]
    script = script.replace("/deploy/", f"{DEPLOY}/").replace(
        "exec prefect worker start",
        "prefect deployment run eo-fill/monthly\nexec prefect worker start --run-once",
    )
    path = f"{Path(servers.program('prefect')).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"EO_FILL_PROJECT": str(published), "PATH": path}
    subprocess.run([*shell, script], env=environment, cwd=published.parent, check=True)
    assert "2004-01" in tiny.data_files(published)
    deployment = httpx.get(f"{prefect_url}/deployments/name/eo-fill/monthly").json()
    schedule = deployment["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == (ScheduleConfig().cron, "UTC")
    assert deployment["parameters"] == {"project_file": str(published), "scheduled": True}


@pytest.mark.skipif(not shutil.which("openssl"), reason="the Slurm script needs openssl")
def test_the_slurm_script_runs_with_a_stand_in_for_srun(flows, published, tmp_path):
    tiny.deliver(published, "rain", "2004-01")
    srun = tmp_path / "srun"
    srun.write_text(f'#!/bin/sh\nenv >{tmp_path}/env\nshift 2\nCUDA_VISIBLE_DEVICES=99 exec "$@"\n')
    srun.chmod(0o755)
    path = [str(tmp_path), str(Path(servers.program("dask")).parent), os.environ["PATH"]]
    job = {"SLURM_JOB_NUM_NODES": "1", "SLURM_NTASKS": "1", "SLURM_CPUS_PER_TASK": "2"}
    done = subprocess.run(
        ["bash", DEPLOY / "slurm.sbatch", "run", published],
        env=os.environ | job | {"PATH": os.pathsep.join(path), "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Receive client connection" in done.stderr
    assert done.stderr.count("Registered to") == 2
    assert done.stderr.count("cannot run a kernel") == 1  # the one that was given GPU 99
    variables = (tmp_path / "env").read_text().splitlines()
    assert {f"{name}={value}" for name, value in KEEP_FREED_MEMORY.items()} <= set(variables)
    assert "tls://127.0.0.1:" in done.stderr
    assert done.stderr.count("Import preload module: eo_fill.compute.tls") >= 5  # each process
    assert "2004-01" in tiny.data_files(published)
    assert not list(tmp_path.glob(".eo-fill-job.*"))
