"""The status command."""

from eo_fill_flows.commands.running import DEFAULT_PROJECT, ProjectFile


def status(project: ProjectFile = DEFAULT_PROJECT) -> None:
    """Show each layer's months: observed, filled, absent and failed."""
    from eo_fill.config.project import load_project
    from eo_fill.pipeline.status import project_status
    from eo_fill.pipeline.summary import describe_months

    report = project_status(load_project(project))
    for layer in report.layers:
        print(f"{layer.name} ({layer.role})")
        for state in ("observed", "filled", "absent", "failed"):
            months = getattr(layer, state)
            print(f"  {state:9}{len(months):4}  {describe_months(months, limit=None)}".rstrip())
        for problem in layer.problems:
            print(f"  {problem}")
    print("", *report.notes, sep="\n")
