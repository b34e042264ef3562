"""Measure the rows of docs/speed.md, and print them as a table."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import alternatives, growth, ingest, joining, members, monthly, whole_job
from benchmarks.measuring import hardware
from eo_fill.compute.local_cluster import KEEP_FREED_MEMORY, visible_gpus
from eo_fill_flows import TELEMETRY_OFF


def _step(scratch: Path) -> None:
    # A process of its own, so that both sides run with the allocator as workers have it.
    command = sys.executable, "-m", "benchmarks.training_step"
    subprocess.run(command, env=os.environ | KEEP_FREED_MEMORY, check=True)


PARTS: dict[str, tuple[Callable[..., None], str]] = {
    "sst": (alternatives.sea_temperature, "`fill` on real sea temperature, against pyDINEOF"),
    "demo": (alternatives.demo, "`fill` on the demo's data, against the demo of 0.2.0"),
    "world": (alternatives.world, "a run on real global NDVI, against 0.2.0"),
    "ingest": (ingest.measure, "real GeoTIFF and CSV.gz files"),
    "tiles": (joining.tiles, "a month of leaf area tiles; needs GDAL's programs, built with HDF4"),
    "days": (joining.days, "a year of daily files"),
    "members": (members.measure, "ensemble members of a month and of a point"),
    "step": (_step, "a training step of the paper's U-Net"),
    "growth": (growth.measure, "ten times the months, the layers and the runs"),
    "simulation": (whole_job.check_simulation, "the simulation, against runs on 1 and 2 workers"),
    "native": (whole_job.native, "three layers at 3600x1800, against 1080x540"),
    "monthly": (monthly.against_release, "a new month at 1080x540, against 0.2.0"),
    "degree": (whole_job.degree, f"the whole job at {whole_job.DEGREE}, against 0.2.0"),
    "full": (whole_job.full, f"the whole job at {whole_job.FULL}, and on more workers"),
    "reading": (monthly.long_record, "a new month, open_layer and start-up, after `full`"),
}
READ_REAL_FILES = {"sst", "world", "ingest", "tiles"}


def measure(parts: list[str], scratch: Path, data: Path) -> None:
    print(f"{hardware()}\n\n| Work | eo-fill | Against | Result |\n|---|---|---|---|", flush=True)
    for name, (work, _) in PARTS.items():
        if name in parts:
            work(scratch, *[data] * (name in READ_REAL_FILES))


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12}{what}" for name, (_, what) in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="all by default")
    parser.add_argument("--keep", type=Path, help="work in this folder, and keep the projects")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the real files")
    parser.add_argument("--gpu", action="store_true", help="refuse to run without a GPU")
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if options.gpu and not visible_gpus():
        parser.error("torch sees no GPU. Check the driver, and that torch is a CUDA build")
    real = READ_REAL_FILES.intersection(parts)
    if real and not (options.data / "neo").is_dir():
        parser.error(f"the real files for {', '.join(sorted(real))} are not in {options.data}")
    if "tiles" in parts and not shutil.which("gdalwarp"):
        parser.error("tiles needs gdalwarp, such as from Debian's gdal-bin")
    with tempfile.TemporaryDirectory(prefix="eo-fill-bench-") as folder:
        scratch = (options.keep or Path(folder)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        has_full = "full" in parts or whole_job.FULL.project(scratch).exists()
        if "reading" in parts and not has_full:
            parser.error("reading needs full, now or from an earlier run with --keep")
        # The user's own Prefect server and cluster take no part.
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "EO_FILL_"))]:
            del os.environ[name]
        os.environ.update(TELEMETRY_OFF, PREFECT_HOME=str(Path(folder, "prefect")))
        # Prefect builds its database on a machine's first flow, which no row is about.
        subprocess.run([sys.executable, "-c", monthly.EMPTY_FLOW], check=True, capture_output=True)
        measure(parts, scratch, options.data)


if __name__ == "__main__":
    main()
