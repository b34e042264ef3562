"""Kill eo-fill at random moments, or fill its disk, and check that nothing is lost.

    python -m tests.fault_campaign --kills 50 --seed 1
    python -m tests.fault_campaign --full-disks 6 --small-disk MOUNT_POINT

A tiny synthetic project has a first run, a monthly run and a reprocessing campaign. Each trial
disturbs one of them. What is published must then verify and equal the release before that step or
the one after it, and repeating the command must give the values of an undisturbed run, exactly.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import psutil

from eo_fill.product.read.releases import current_release
from eo_fill.product.read.store import Store
from eo_fill.product.read.verification import verify
from tests import servers
from tests import tiny_project as tiny

MAX_SMALL_DISK_BYTES = 256 * 2**20
# A phase's step, and the starts of the progress lines that open and close it.
PHASES = {
    "ingest": ("first run", "Ingesting", "Ingesting leaf: done"),
    "training": ("first run", "Train", "Filling"),
    "publishing": ("monthly run", "Filling", "Published"),
    "reprocessing": ("campaign", "Train", "Published"),
    "committing": ("campaign", "Cataloguing", "Published"),
}


@dataclass(frozen=True)
class Step:
    """One command, as it went when left alone."""

    arguments: list[str]
    start: Path
    """A copy of the project from just before the command."""
    before: dict
    after: dict
    lines: list[tuple[float, str]]
    growth: int
    """The bytes that it added to the project."""


def launch(arguments, file):
    command = [servers.program("eo-fill"), arguments[0], str(file), *arguments[1:]]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(arguments, file):
    """Run a command to its end, and return its lines with their times."""
    with launch(arguments, file) as process:
        lines = [(time.monotonic(), line) for line in process.stdout]
    assert process.returncode == 0, "".join(line for _, line in lines)
    return lines


def whole_release(file):
    """The published values, after every check that `eo-fill verify` makes. Empty if none."""
    store = Store(file.parent / "product")
    if (release := current_release(store)) is None:
        return {}
    assert verify(store, release).faults == []
    return tiny.published_values(file)


def size_of(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def rehearsed(file, arguments, start):
    shutil.copytree(file.parent, start)
    before, lines = whole_release(file), finish(arguments, file)
    growth, after = size_of(file.parent) - size_of(start), whole_release(file)
    assert tiny.differing_months(before, after)
    return Step(arguments, start, before, after, lines, growth)


def rehearse(scratch):
    file = tiny.write_tiny_project(scratch / "undisturbed")
    steps = {"first run": rehearsed(file, ["run"], scratch / "first run")}
    tiny.deliver(file, "rain", "2004-01", "2004-06")
    tiny.deliver(file, "leaf", "2003-09")
    steps["monthly run"] = rehearsed(file, ["run"], scratch / "monthly run")
    tiny.edit(file, "[model]", "[model]\nseed = 1")
    steps["campaign"] = rehearsed(file, ["reprocess", "--version", "2"], scratch / "campaign")
    return steps


def check_survival(step, file):
    """Return which release a reader finds."""
    found = whole_release(file)
    matches = [
        name
        for name in ("before", "after")
        if not tiny.differing_months(found, getattr(step, name))
    ]
    assert matches, "the product is neither the old release nor the new"
    return "old release" if matches == ["before"] else "new release"


def check_recovery(step, file):
    finish(step.arguments, file)
    assert tiny.differing_months(whole_release(file), step.after) == []


def kill_trial(steps, phase, folder, chance):
    """Kill the run, or everything that it started too, as when a batch job is cancelled."""
    name, opening, closing = PHASES[phase]
    step = steps[name]
    began = next(moment for moment, line in step.lines if line.startswith(opening))
    ended = next(moment for moment, line in step.lines if line.startswith(closing))
    delay, with_children = chance.uniform(0, ended - began), chance.random() < 0.5
    file = shutil.copytree(step.start, folder) / "project.toml"
    with launch(step.arguments, file) as process:
        next(line for line in process.stdout if line.startswith(opening))
        time.sleep(delay)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children if with_children else []:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    if process.returncode == 0:
        return None
    outcome = check_survival(step, file)
    check_recovery(step, file)
    assert not servers.still_running(children), "the killed run left processes behind"
    return outcome


def full_disk_trial(step, folder, chance):
    """Leave the command a random part of the space that it needs."""
    file = shutil.copytree(step.start, folder) / "project.toml"
    ballast, room = folder.with_name("ballast"), int(chance.uniform(0, step.growth))
    with ballast.open("wb") as stream:
        os.posix_fallocate(stream.fileno(), 0, shutil.disk_usage(folder).free - room)
    try:
        with launch(step.arguments, file) as process:
            output = process.stdout.read()
        if process.returncode == 0:
            return None
        assert "Traceback" not in output, output
        assert "disk is full" in output or "No space left" in output, output
        outcome = check_survival(step, file)
    finally:
        ballast.unlink()
    check_recovery(step, file)
    return outcome


def until_disturbed(trial, folder):
    """A command that got to its end regardless has proved nothing, so that trial is repeated."""
    while True:
        outcome = trial()
        shutil.rmtree(folder)
        if outcome:
            return outcome


def run_kills(steps, phases, folder, chance):
    for phase in phases:
        yield (
            f"killed while {phase}",
            until_disturbed(lambda phase=phase: kill_trial(steps, phase, folder, chance), folder),
        )


def run_full_disks(steps, names, small_disk, chance):
    if shutil.disk_usage(small_disk).total > MAX_SMALL_DISK_BYTES:
        sys.exit(f"{small_disk} is on a filesystem of over 256 MiB. Mount a small one to fill.")
    folder = small_disk / "project"
    for name in names:
        yield (
            f"disk full in the {name}",
            until_disturbed(lambda name=name: full_disk_trial(steps[name], folder, chance), folder),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--full-disks", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="a small filesystem that may be filled")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.full_disks and not options.small_disk:
        parser.error("--full-disks needs --small-disk")
    chance, tally = random.Random(options.seed), Counter()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if "PREFECT_API_URL" not in os.environ:
            os.environ["PREFECT_API_URL"] = stack.enter_context(servers.prefect_server(scratch))
        steps = rehearse(scratch)
        phases = islice(cycle(PHASES), options.kills)
        campaigns = [run_kills(steps, phases, scratch / "trial", chance)]
        if options.full_disks:
            names = islice(cycle(steps), options.full_disks)
            campaigns.append(run_full_disks(steps, names, options.small_disk, chance))
        for fault, outcome in (result for campaign in campaigns for result in campaign):
            tally[fault, outcome] += 1
            print(f"{tally.total():3} {fault}: {outcome} whole, rerun identical", flush=True)
    for (fault, outcome), number in sorted(tally.items()):
        print(f"{fault}, leaving the {outcome}: {number}")
    print(f"All {tally.total()} trials passed.")


if __name__ == "__main__":
    main()
