"""Measure the rows of docs/speed.md, and print them as a table."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import alternatives, ingest, joining, members, monthly, whole_job
from benchmarks.measuring import hardware, row
from benchmarks.whole_job import DEGREE, FULL, SHORT
from eo_fill.compute.local_cluster import KEEP_FREED_MEMORY, visible_gpus
from eo_fill_flows import TELEMETRY_OFF

PARTS = {
    "ingest": "real GeoTIFF and CSV.gz files",
    "tiles": "a month of leaf area tiles; needs GDAL's programs, built with HDF4",
    "days": "a year of daily files",
    "members": "ensemble members of a month and of a point",
    "step": "a training step of the paper's U-Net",
    "sst": "`fill` on real sea temperature, against pyDINEOF",
    "demo": "`fill` on the demo's data, against the demo of 0.2.0",
    "world": "a run on real global NDVI, against 0.2.0",
    "degree": f"the whole job at {DEGREE}",
    "short": f"the whole job at {SHORT}",
    "full": f"the whole job at {FULL}",
    "monthly": "new months, on the projects that `short` and `full` leave",
    "reading": "a run with nothing new, open_layer and start-up, after `monthly`",
}


def measure(parts: list[str], scratch: Path, data: Path) -> None:
    print(f"{hardware()}\n\n| Work | eo-fill | Against | Result |\n|---|---|---|---|", flush=True)
    if "ingest" in parts:
        ingest.measure(scratch, data)
    if "tiles" in parts:
        joining.tiles(scratch, data)
    if "days" in parts:
        joining.days(scratch)
    if "members" in parts:
        members.measure(scratch)
    if "step" in parts:
        # A process of its own, so that both sides run with the allocator as workers have it.
        command = sys.executable, "-m", "benchmarks.training_step"
        subprocess.run(command, env=os.environ | KEEP_FREED_MEMORY, check=True)
    if "sst" in parts:
        alternatives.sea_temperature(scratch, data)
    if "demo" in parts:
        alternatives.demo(scratch)
    if "world" in parts:
        alternatives.world(scratch, data)
    if "degree" in parts:
        degree = whole_job.whole_job(scratch, DEGREE)
    if "short" in parts:
        whole_job.whole_job(scratch, SHORT)
    if "full" in parts:
        full = whole_job.whole_job(scratch, FULL)
        if "degree" in parts:
            row("The same", "", "9x the cells", f"{full.seconds / degree.seconds:.1f}x as long")
    if "monthly" in parts:
        few, many = monthly.new_month(scratch, SHORT, 30), monthly.new_month(scratch, FULL, 300)
        row("The same", "", "30 published", f"{many / few:.2f}x as long")
    if "reading" in parts:
        for timing in monthly.nothing_new, monthly.reading, monthly.start_up:
            timing(FULL.project(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:9}{what}" for name, what in PARTS.items()),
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
    real = {"ingest", "tiles", "sst", "world"}.intersection(parts)
    if real and not (options.data / "neo").is_dir():
        parser.error(f"the real files for {', '.join(sorted(real))} are not in {options.data}")
    if "tiles" in parts and not shutil.which("gdalwarp"):
        parser.error("tiles needs gdalwarp, such as from Debian's gdal-bin")
    with tempfile.TemporaryDirectory(prefix="eo-fill-bench-") as folder:
        scratch = (options.keep or Path(folder)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        for part, source, size in (
            ("monthly", "short", SHORT),
            ("monthly", "full", FULL),
            ("reading", "full", FULL),
        ):
            if part in parts and source not in parts and not size.project(scratch).exists():
                parser.error(f"{part} needs {source}, now or from an earlier run with --keep")
        # The user's own Prefect server and cluster take no part.
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "EO_FILL_"))]:
            del os.environ[name]
        os.environ.update(TELEMETRY_OFF, PREFECT_HOME=str(Path(folder, "prefect")))
        # Prefect builds its database on a machine's first flow, which no row is about.
        subprocess.run([sys.executable, "-c", monthly.EMPTY_FLOW], check=True, capture_output=True)
        measure(parts, scratch, options.data)


if __name__ == "__main__":
    main()
