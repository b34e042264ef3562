"""The flow that evaluates a project. It adds to the archive, and leaves models and product be."""

import shutil
from pathlib import Path

from prefect import flow

from eo_fill.archive import Archive
from eo_fill.evaluation.options import Options
from eo_fill.operations import stages
from eo_fill.operations.job import Job
from eo_fill.operations.snapshots import link_copy
from eo_fill.operations.summary import Summary
from eo_fill_flows.jobs import flow_job


def compare(job: Job, archive_path: Path, options: Options) -> None:
    from eo_fill.evaluation.options import periods_to_compare

    project, archive = job.project, Archive(archive_path)
    roles, folder = stages.roles_of(project, archive), project.folder / "evaluation"
    periods_to_compare(archive, roles, options)  # a faulty split fails before a cluster starts
    job.executor().check_libraries()
    from eo_fill.evaluation import evaluate

    results = evaluate.evaluate(
        archive,
        roles,
        project.model,
        options,
        folder,
        job.executor(),
        job.progress,
        job.run_phase,
    )
    if "baselines" in results:
        labels = {
            "teacher": "ensemble",
            "MTE": "one network for all",
            "published": "published fill",
        }
        methods = results["baselines"] | {v: results[k] for k, v in labels.items() if k in results}
        figures = ", ".join(f"{name} {method['arpi']:.1f}" for name, method in methods.items())
        job.summary.notes.append(
            f"Improvement on the best one-input network, in % (ARPI): {figures}"
        )
    for layer, scores in results.get("gaps", {}).items():
        figures = "; ".join(
            f"{own['kind']} {own['relative_mse']:.2f}, with {own['interval_coverage']:.0%} covered"
            for own in scores["by_kind"]
        )
        job.summary.notes.append(f"{layer}, error over climatology's: {figures}")
    job.summary.notes += [
        f"Results: {folder / evaluate.RESULTS_NAME}",
        f"Report: {folder / evaluate.REPORT_NAME}",
    ]


@flow(name="eo-fill-evaluate")
def evaluate(project_file: Path, options: Options | None = None) -> Summary:
    """Withhold observed months, and score networks, ensembles and baselines on them."""
    with flow_job(project_file, "evaluate") as job, job.locked("evaluation"):
        # A copy holds the data still, so that monthly runs need not wait for hours.
        snapshot = job.project.state_folder / "evaluation.zarr"
        with job.locked():
            state = stages.begin(job, any_model=True)
            stages.ingest(job, state.project, state.archive_path)
            stages.roles_of(job.project, Archive(state.archive_path))
            link_copy(state.archive_path, snapshot)
        try:
            job.phase("Evaluate", lambda: compare(job, snapshot, options or Options()))
        finally:
            shutil.rmtree(snapshot)
    return job.summary
