"""Random lives of the tiny project, in which no observation may be lost unless it is pruned.

LIVES=30 in the environment tries that many seeds.
"""

import os
import random
import re

import numpy as np
import pytest

from eo_fill import open_layer
from eo_fill.archive import Archive
from eo_fill.archive.chunks import Chunks
from eo_fill.archive.ledger import load_ledger
from eo_fill.config.project import load_project
from eo_fill.core.errors import EoFillError
from eo_fill.core.months import month_range
from eo_fill.product.read.releases import read_release
from eo_fill.product.read.store import Store
from tests import tiny_project as tiny
from tests.operating import operating

EVENTS = 40
MONTHS = month_range("2003-08", "2003-11")
CELL = np.arange(128).reshape(8, 16)
RIGHTFUL_REFUSALS = re.compile("on hold|no earlier|published before|other options|--keep-model")


class Life:
    def __init__(self, file, seed):
        self.file, self.chance, self.story = file, random.Random(seed), []
        self.skip, self.has_wind, self.name = [], False, "2"
        self.ingested = self.maps()
        self.months = {month for month, _ in self.ingested}
        tiny.deliver(file, "wind", "2003-01")

    def maps(self):
        """Every leaf map that can still be read from some archive, with its month."""
        found = set()
        for path in load_project(self.file).archive_paths:
            ledger = load_ledger(path)
            layer, chunks = ledger.layers["leaf"], Chunks(path, CELL.shape)
            for month in MONTHS:
                for entry in filter(
                    None, [layer.entries.get(month), *layer.superseded.get(month, ())]
                ):
                    values = chunks.read("leaf", month, entry.digest, ledger.time_axis()[0])
                    found.add((month, values.tobytes()))
        return found

    def deliver(self):
        month, shift = self.chance.choice(MONTHS), self.chance.random()
        kind, change = self.chance.choice(
            [
                *[("corrected", lambda values: values + shift)] * 3,
                *[("holed", lambda values: np.where(int(shift * 8) == CELL % 8, np.nan, values))]
                * 2,
                ("blank", lambda values: values * np.nan),
                ("rescaled", lambda values: values * 1000),
            ]
        )
        self.story[-1] += f" {kind} {month}"
        tiny.deliver(self.file, "leaf", month, change=change)

    def remove(self):
        for month in self.chance.sample(MONTHS, 3):
            (self.file.parent / f"leaf/leaf_{month}.nc").unlink(missing_ok=True)

    def edit_skip(self):
        self.skip = [] if self.skip else [self.chance.choice(MONTHS)]
        self.story[-1] += f" {self.skip}"
        self.write_settings()

    def write_settings(self):
        self.file.write_text(f"{tiny.SETTINGS}skip = {self.skip}\n{tiny.WIND * self.has_wind}")

    def run(self):
        self.publishing(lambda: operating.run(self.file))

    def campaign(self):
        hold, restart, renew = (self.chance.random() < 0.4 for _ in range(3))
        if renew:
            self.name, restart = self.chance.choice("234"), True
            if self.name not in self.versions():
                self.has_wind = not self.has_wind
                self.write_settings()
        self.story[-1] += f" {self.name} hold={hold} restart={restart} wind={self.has_wind}"
        self.publishing(lambda: operating.reprocess(self.file, self.name, False, hold, restart))

    def versions(self):
        return [path.name for path in self.file.parent.glob("models/versions/[!.]*")]

    def release(self):
        return read_release(Store(self.file.parent / "product"))

    def archive(self):
        return Archive(self.file.parent / self.release().current.recipe.archive)

    def publishing(self, operation):
        before = tiny.observed_cells(self.file)
        summary = operation()
        after = tiny.observed_cells(self.file)
        for month in before.keys() - self.skip:
            assert (after[month] >= before[month]).all()
        if summary.layers and summary.catalog:
            self.months |= set(self.archive().months("leaf")) & set(MONTHS)
            assert all(after[month].any() for month in self.months.difference(self.skip))
            self.check_product_is_the_archive()

    def check_product_is_the_archive(self):
        product = open_layer(self.file.parent / "product", "leaf", observed_only=True).leaf
        for month in MONTHS:
            if np.isfinite(values := product.sel(time=month).values[0]).any():
                np.testing.assert_array_equal(values, self.archive().read("leaf", month))

    def rollback(self):
        operating.rollback(self.file)
        self.check_product_is_the_archive()

    def prune(self):
        older = [edition.version for edition in self.release().editions[:-1]]
        drop = [name for name in older if self.chance.random() < 0.5]
        self.story[-1] += f" {drop}"
        held = {month: self.archive().digest("leaf", month) for month in MONTHS}
        operating.prune(self.file, self.chance.randint(1, 3), drop)
        assert held == {month: self.archive().digest("leaf", month) for month in MONTHS}
        self.ingested = self.maps()
        remaining = {month for month, _ in self.ingested}
        assert drop or remaining >= self.months
        self.months &= remaining

    def happen(self):
        events = [self.deliver, self.remove, self.edit_skip, self.run, self.campaign]
        (event,) = self.chance.choices([*events, self.rollback, self.prune], [6, 4, 1, 4, 3, 1, 1])
        self.story.append(event.__name__)
        try:
            event()
        except EoFillError as error:
            self.story[-1] += f": {error}"
            if "changed since" in str(error):  # its campaign is gone, so the edit is undone
                self.has_wind = not self.has_wind
                self.write_settings()
            elif not RIGHTFUL_REFUSALS.search(str(error)):
                raise
        now = self.maps()
        assert now >= self.ingested
        self.ingested = now
        self.months |= {month for month, _ in now}


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIVES", 2))))
def test_no_observation_is_lost_unless_it_is_pruned(published, no_training, seed):
    life = Life(published, seed)
    try:
        for _ in range(EVENTS):
            life.happen()
    finally:
        print(*life.story, sep="\n")
