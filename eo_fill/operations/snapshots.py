"""Copies of an archive, to hold it still or to try an ingest on."""

import os
import shutil
from pathlib import Path

from eo_fill.archive import Archive
from eo_fill.core.errors import EoFillError
from eo_fill.core.files import replacing
from eo_fill.core.months import Month
from eo_fill.operations.job import Job


def link_copy(archive: Path, copy: Path) -> None:
    """An archive's files are only ever replaced, so hard links freeze it and take no space."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:  # not every filesystem has hard links
            shutil.copy2(source, target)

    for leftover in copy.parent.glob(f".partial-*-{copy.name}"):
        shutil.rmtree(leftover)
    with replacing(copy, durable=False) as partial:
        shutil.copytree(archive, partial, copy_function=link)


def contradicted_months(job: Job, archive: Archive, layers: list[str]) -> dict[str, list[Month]]:
    """The archived months that these layers' sources would change. The archive is left alone."""
    from eo_fill.ingest.ingestion import ingest

    if not (months := archive.span()):
        return {}
    project, trial = job.project, job.project.state_folder / "trial.zarr"
    link_copy(archive.path, trial)
    try:
        as_delivered = {"accept": (f"{months[0]}..{months[-1]}",)}
        tables = {layer: project.layers[layer].model_copy(update=as_delivered) for layer in layers}
        report = ingest(project.grid, tables, project.folder, trial, job.progress)
    finally:
        shutil.rmtree(trial)
    if failure := report.failure_message():
        raise EoFillError(failure)
    changed = {
        layer: sorted({*archive.months(layer)} & {*months} - project.layers[layer].skipped)
        for layer, months in report.changed.items()
    }
    return {layer: months for layer, months in changed.items() if months}
