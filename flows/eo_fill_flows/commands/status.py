"""The status command."""

from eo_fill_flows.commands.running import DEFAULT_PROJECT, ProjectFile


def status(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Show each layer's months, inputs that have stopped or drifted, and the releases."""
    from eo_fill.config.project import load_project
    from eo_fill.core.months import describe_months
    from eo_fill.operations.status import project_status
    from eo_fill.operations.summary import describe_share

    report = project_status(load_project(project))
    for layer in report.layers:
        print(f"{layer.name} ({layer.role})")
        for state in ("observed", "filled", "absent", "failed"):
            months = getattr(layer, state)
            print(f"  {state:9}{len(months):4}  {describe_months(months, limit=None)}".rstrip())
        if layer.filled_share is not None:
            print(f"  {describe_share(layer.filled_share)}")
        for problem in layer.problems:
            print(f"  {problem}")
    if report.releases:
        print("", "Releases", *(f"  {release}" for release in report.releases), sep="\n")
    print("", *(f"Warning: {warning}" for warning in report.warnings), *report.notes, sep="\n")
