"""The check command."""

from eo_fill.core.errors import EoFillError
from eo_fill_flows.commands.running import DEFAULT_PROJECT, ProjectFile


def check(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Read the newest file of each source, before a long ingest. Stores nothing."""
    from eo_fill.config.project import load_project
    from eo_fill.ingest.source_check import check_sources

    failed = []
    for found in check_sources(load_project(project)):
        print(f"{found.layer}, from {found.source}: {'ok' if found.is_sound else 'FAILED'}")
        print(*(f"  {line}" for line in found.lines), sep="\n", flush=True)
        failed += [] if found.is_sound else [found.layer]
    if failed:
        raise EoFillError(f"A source failed for {', '.join(dict.fromkeys(failed))}. See above.")
