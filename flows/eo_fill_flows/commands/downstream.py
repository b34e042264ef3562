"""The commands that read a published product. Heavy imports wait until a command runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from eo_fill.core.errors import EoFillError

if TYPE_CHECKING:
    import pandas as pd

    from eo_fill.product.read.reader import PublishedLayer
    from eo_fill.product.read.regions import Region
    from eo_fill.product.read.series import Statistic
    from eo_fill.product.read.store import Store

_FAULTS_SHOWN = 20

Product = Annotated[
    str, typer.Argument(help="A project file, or a catalog.json or its folder, by path or URL.")
]
Layer = Annotated[str, typer.Argument(help="An output layer's name.")]
Time = Annotated[
    str | None, typer.Option(help="A year, a month, or a first and last: 2017-03..2019-12.")
]
Box = Annotated[str | None, typer.Option(help="West,south,east,north in degrees.")]
Lon = Annotated[float | None, typer.Option(help="A point's longitude.")]
Lat = Annotated[float | None, typer.Option(help="A point's latitude.")]
Polygons = Annotated[
    Path | None, typer.Option("--region", help="Polygons to average over: GeoJSON or a shapefile.")
]
By = Annotated[Literal["month", "season", "year"], typer.Option(help="The step of a series.")]
Anomaly = Annotated[bool, typer.Option("--anomaly", help="Subtract each calendar month's mean.")]
Baseline = Annotated[
    str | None, typer.Option(help="The years that anomalies are counted from. By default, all.")
]
Trend = Annotated[bool, typer.Option("--trend", help="Add the series' linear trend, a year.")]
Version = Annotated[str | None, typer.Option(help="A version other than the current one.")]
ReleaseId = Annotated[str | None, typer.Option(help="The id of an exact release.")]
ObservedOnly = Annotated[bool, typer.Option("--observed-only", help="Leave filled values out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]


def verify(product: Product, release: ReleaseId = None) -> None:
    """Check a product's schemas, checksums and links, and that no month is lacking."""
    from eo_fill.core.display import show_progress
    from eo_fill.product.read.verification import verify_published

    store = _store(product)
    with show_progress() as progress:
        findings = verify_published(store, release, progress)
    for layer, months in findings.pending.items():
        typer.echo(f"{layer}: pending, because a source failed: {', '.join(months)}")
    if faults := findings.faults:
        shown = "".join(f"\n  {fault}" for fault in faults[:_FAULTS_SHOWN])
        raise EoFillError(
            f"{store.location} has {len(faults)} fault(s):{shown}\n"
            "Delete any damaged file but catalog.json, and `eo-fill run` makes the current "
            "version's again. Restore others from a copy."
        )
    typer.echo(f"Release {findings.release} is whole: {findings.items} items checked.")


def export(
    product: Product,
    layer: Layer,
    output: Annotated[Path, typer.Argument(help="Ends in .nc, .zarr or .csv.")],
    time: Time = None,
    bbox: Box = None,
    lon: Lon = None,
    lat: Lat = None,
    polygons: Polygons = None,
    by: By = "month",
    anomaly: Anomaly = False,
    baseline: Baseline = None,
    trend: Trend = False,
    version: Version = None,
    release: ReleaseId = None,
    observed_only: ObservedOnly = False,
    members: Annotated[int, typer.Option(help="Add this many ensemble members to maps.")] = 0,
    seed: Annotated[int, typer.Option(help="Chooses those members.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write maps as one NetCDF or Zarr, or a point's or region's series as CSV."""
    from eo_fill.product.read.export import check_free, write_maps, write_series
    from eo_fill.product.read.series import Statistic
    from eo_fill.product.read.subsets import select_point

    _check_suffix(output, (".nc", ".zarr", ".csv"))
    check_free(output, overwrite)
    box, point = _place(bbox, lon, lat, polygons)
    statistic = Statistic(by, anomaly or baseline is not None, baseline, trend)
    published = _find(product, layer, version, release)
    if output.suffix.lower() == ".csv":
        if members:
            raise EoFillError("--members goes with maps. End the output in .nc or .zarr.")
        region = _region(published, box, point, polygons)
        write_series(_series(published, region, time, observed_only, statistic), output)
    elif polygons or statistic != Statistic():
        raise EoFillError("--region, --by, --anomaly and --trend give a series. End it in .csv.")
    else:
        dataset = published.dataset(time, box, observed_only, members, seed)
        write_maps(select_point(dataset, *point) if point else dataset, output)
    typer.echo(f"Wrote {output} from release {published.release}.")


def plot(
    product: Product,
    layer: Layer,
    output: Annotated[Path, typer.Argument(help="Ends in .png, .pdf or .svg.")],
    time: Time = None,
    bbox: Box = None,
    lon: Lon = None,
    lat: Lat = None,
    polygons: Polygons = None,
    by: By = "month",
    anomaly: Anomaly = False,
    baseline: Baseline = None,
    trend: Trend = False,
    version: Version = None,
    release: ReleaseId = None,
    observed_only: ObservedOnly = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw a month's map (by default the last), or a series with its interval.

    Several months and no point or region give the series of the area mean.
    """
    from eo_fill.product.read import export as files
    from eo_fill.product.read.series import Statistic, usual_map
    from eo_fill.product.report.plots import map_figure, series_figure

    _check_suffix(output, (".png", ".pdf", ".svg"))
    files.check_free(output, overwrite)
    box, point = _place(bbox, lon, lat, polygons)
    statistic = Statistic(by, anomaly or baseline is not None, baseline, trend)
    published = _find(product, layer, version, release)
    dataset = published.dataset(time, box, observed_only)
    is_series = point or polygons or trend or by != "month"
    if is_series or (time is not None and dataset.sizes["time"] > 1):
        region = _region(published, box, point, polygons)
        series = _series(published, region, time, observed_only, statistic)
        figure = series_figure(series, f"{published.index.spec.long_name}, {region.name}")
    else:
        month, usual = dataset.isel(time=[-1]), None
        if statistic.anomaly:
            usual = usual_map(published.dataset(baseline, box, observed_only)[layer], month)
        figure = map_figure(month, layer, usual)
    with files.output(output) as partial:
        figure.savefig(partial, dpi=130)
    typer.echo(f"Wrote {output} from release {published.release}.")


def _store(product: str) -> Store:
    from eo_fill.product.read.store import Store

    if product.lower().endswith(".toml"):
        from eo_fill.config.project import load_project

        return Store(load_project(Path(product)).product_location)
    return Store(product)


def _find(product: str, layer: str, version: str | None, release: str | None) -> PublishedLayer:
    from eo_fill.product.read.reader import find_layer

    published = find_layer(_store(product), layer, version, release)
    if published.index.pending:
        typer.echo(f"Pending, and left out: {', '.join(published.index.pending)}", err=True)
    return published


def _region(
    published: PublishedLayer,
    box: list[float] | None,
    point: tuple[float, float] | None,
    polygons: Path | None,
) -> Region:
    from eo_fill.product.read.regions import box_region, point_region, polygon_region

    grid = published.index.spec.cells
    if polygons:
        return polygon_region(grid, polygons)
    return point_region(grid, *point) if point else box_region(grid, box)


def _series(
    published: PublishedLayer,
    region: Region,
    time: str | None,
    observed_only: bool,
    statistic: Statistic,
) -> pd.DataFrame:
    from eo_fill.product.read.series import needs_members, region_series

    if needs_members(region, statistic) and not published.index.spec.model.error_model:
        typer.echo(
            "This release has no error model, so all cells are taken to err together, and to drift "
            "for years. `eo-fill reprocess` publishes one.",
            err=True,
        )
    return region_series(published, region, time, observed_only, statistic)


def _place(
    bbox: str | None, lon: float | None, lat: float | None, polygons: Path | None
) -> tuple[list[float] | None, tuple[float, float] | None]:
    if lon is not None and lat is not None and bbox is None and polygons is None:
        return None, (lon, lat)
    if lon is not None or lat is not None or (bbox and polygons):
        raise EoFillError("Give a point as both --lon and --lat, or else --bbox or --region alone.")
    try:
        return (None if bbox is None else [float(side) for side in bbox.split(",")]), None
    except ValueError as error:
        raise EoFillError(
            f"--bbox {bbox} is not four numbers. Write west,south,east,north: -80,-20,-44,10."
        ) from error


def _check_suffix(output: Path, suffixes: tuple[str, ...]) -> None:
    if output.suffix.lower() not in suffixes:
        raise EoFillError(f"{output} has no known format. End it in one of {', '.join(suffixes)}.")
