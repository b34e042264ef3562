"""A loopback stand-in for NASA's CMR, its login and its archives, with synthetic granules.

Its replies have the shape of recorded ones. The live services were never contacted.
"""

import base64
import hashlib
import json
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import xarray as xr

from eo_fill.core.files import NETCDF_LOCK
from eo_fill.sources.providers.earthdata_collections import COLLECTIONS
from tests.sources.provider_files import SOUTH_FIRST, leaf_area, tile, write_hdf4, write_hdf5

USER, PASSWORD = "me", "hunter2"
LAT, LON = np.arange(85.0, -90, -10), np.arange(-175.0, 180, 10)
TILES = (18, 5), (30, 5)


@dataclass
class Granule:
    collection: str
    name: str
    start: datetime
    days: int
    write: object
    produced: str = "2025-01-01T00:00:00.000Z"
    revised: str = "2025-01-01T00:00:00Z"

    @cached_property
    def content(self):
        with NETCDF_LOCK, tempfile.TemporaryDirectory() as folder:
            self.write(Path(folder, self.name))
            return Path(folder, self.name).read_bytes()


class Earthdata(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.granules, self.requests = [], []
        self.faults = {}
        """By a text in the URL, what befalls those requests in turn."""
        self.token, self.page_size, self.has_checksums = "token-0", 2000, False
        self.redirect_to = None
        """Another stand-in, which serves the files as a signed address would."""

    def downloads(self):
        return [path.rpartition("/")[2] for path, _ in self.requests if path.startswith("/data/")]

    def record(self, granule):
        file = {"Name": "Not provided", "Size": 0.01, "SizeUnit": "MB"}
        if self.has_checksums:
            checksum = {"Algorithm": "MD5", "Value": hashlib.md5(granule.content).hexdigest()}
            file |= {"SizeInBytes": len(granule.content), "Checksum": checksum}
        ends = granule.start, granule.start + timedelta(granule.days, -1)
        times = dict(
            zip(
                ("BeginningDateTime", "EndingDateTime"),
                (f"{e:%FT%T}.000Z" for e in ends),
                strict=True,
            )
        )
        links = {"GET RELATED VISUALIZATION": "browse.jpg", "GET DATA": f"data/{granule.name}"}
        return {
            "meta": {"concept-id": f"G-{granule.name}", "revision-date": granule.revised},
            "umm": {
                "TemporalExtent": {"RangeDateTime": times},
                "RelatedUrls": [
                    {"URL": f"s3://protected/{granule.name}", "Type": "GET DATA"},
                    *({"URL": f"{self.url}/{path}", "Type": kind} for kind, path in links.items()),
                ],
                "DataGranule": {
                    "ProductionDateTime": granule.produced,
                    "ArchiveAndDistributionInformation": [file],
                },
            },
        }


@contextmanager
def serving():
    with Earthdata() as service:
        threading.Thread(target=service.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.path, self.headers))
        account = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        assert self.path == "/api/users/find_or_create_token"
        if self.headers["Authorization"] != f"Basic {account}":
            return self.reply(401, {"error": "invalid_credentials"})
        self.reply(200, {"access_token": self.server.token, "expiration_date": "1/1/2100"})

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append((self.path, self.headers))
        due = [own for text, own in server.faults.items() if text in self.path and own]
        fault, name = due[0].pop(0) if due else None, url.path.rpartition("/")[2]
        if isinstance(fault, int):
            return self.reply(fault, b"", **{"Retry-After": 0})
        if url.path.startswith("/search/"):
            assert "Authorization" not in self.headers
            return self.search(name, dict(parse_qsl(url.query)), fault)
        server.token += "x" * (fault == "expire")
        if url.path.startswith("/data/"):
            if self.headers["Authorization"] != f"Bearer {server.token}":
                return self.reply(
                    *((200, b"<html>Log in</html>") if fault == "page" else (401, b""))
                )
            if server.redirect_to:
                return self.reply(
                    303, b"", Location=f"{server.redirect_to.url}/signed/{name}?key=1"
                )
        content = next(own for own in server.granules if own.name == name).content
        self.reply(200, content[:-1] + b"?" if fault == "spoil" else content)

    def search(self, kind, query, fault):
        server = self.server
        found = [own for own in server.granules if own.collection == query["short_name"]]
        version = next((c.version for c in COLLECTIONS if c.name == query["short_name"]), "1")
        if kind == "collections.umm_json":
            return self.reply(200, {"items": [{"umm": {"Version": version}}] * bool(found)})
        found = [
            own
            for own in found
            if query.get("version", version) == version
            and own.revised >= query.get("updated_since", "")
            and fnmatchcase(own.name, query.get("readable_granule_name[]", "*"))
        ]
        first = int(self.headers.get("CMR-Search-After", 0))
        page = found[first : first + min(int(query["page_size"]), server.page_size)]
        headers = {"CMR-Hits": len(found), "CMR-Search-After": first + len(page)}
        if fault in ("CMR-Time-Out", "CMR-Timed-Out"):
            page, headers = page[:1], {"CMR-Hits": 1, fault: "true"}
        self.reply(200, {"hits": len(found), "items": list(map(server.record, page))}, **headers)

    def reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


USUAL = {
    **{"ndvi": 0.4, "snow": 40, "lst_day": 295, "lst_night": 280, "cloud_optical_thickness": 12},
    **{"cloud_particle_radius": 14, "cloud_fraction": 0.5, "cloud_water": 120, "no2": 2e15},
    **{"ozone": 300, "chlorophyll": 0.3, "sst": 18, "aod": 0.2, "water_vapour": 2, "co": 90},
}
"""In the units of the first collection's files."""


def truth(layer, month):
    """Within a fifth of the usual value, or a fiftieth for land temperatures."""
    random = np.random.default_rng([int(month.replace("-", "")), len(layer)])
    wave = np.sin(np.radians(3 * LAT[:, None] + 2 * LON + 30 * int(month[5:])))
    change = 0.15 * wave + random.uniform(-0.05, 0.05, wave.shape)
    return (USUAL.get(layer, 1) * (1 + change / (10 if "lst" in layer else 1))).astype("f4")


def granules_of(name, month):
    """One collection's for a month. A daily product gets two files of 16 days, to be quick."""
    start, entries = pd.Timestamp(month), [own for own in COLLECTIONS if own.name == name]
    halves = [(start, 16), (start + timedelta(16), start.days_in_month - 16)]
    is_daily = name in ("OMNO2d", "OMTO3e", "VJ110C1", "SNDRJ1IML3CDCCP") or entries[0].has_tiles
    for first, days in halves if is_daily else [(start, start.days_in_month)]:
        for place in TILES if entries[0].has_tiles else [None]:
            label = ".h{:02d}v{:02d}".format(*place) if place else ""
            ending = entries[0].keys.get("granules", ".h5").replace("*", "x")
            file = f"{name}.A{first:%Y%j}{label}.2025001000000{ending}"

            def write(path, period=(first, days), place=place):
                _write(path, entries, month, period, place)

            yield Granule(name, file, first, days, write)


def _write(path, entries, month, period, place):
    name, layer = entries[0].name, entries[0].layer
    maps = {own.variables[0]: truth(own.layer, month) for own in entries}
    (variable, values), is_hdf4 = next(iter(maps.items())), name.startswith("MOD1")
    if layer == "lai":
        fields = leaf_area(np.kron(20 * values[:6, :6], np.ones((2, 2))), name=variable)
        fields[variable][0][0, 0] = 254
    elif layer == "fire":
        burning = np.kron(values[:6, :6] > 0.9, np.ones((2, 2), bool))
        masks = np.uint8([np.where(burning, 8, 5), np.full((12, 12), 4), np.full((12, 12), 5)])
        if is_hdf4:
            days = pd.date_range(period[0], periods=period[1])
            fields = {variable: (masks[np.arange(len(days)) % 3], {})}
            return write_hdf4(
                path, fields, tile(*place), period, Dates=" ".join(days.strftime("%F"))
            )
        fields = {variable: (masks[0], {})}
    elif layer == "ndvi":
        attrs = {"scale_factor": 10000.0 if is_hdf4 else 1e-4, "_FillValue": -3000, "units": "NDVI"}
        fields = {variable: (np.int16(values * 1e4), attrs)}
        fields["CMG 0.05 Deg Monthly pixel reliability"] = (np.zeros(values.shape, "i1"), {})
    elif layer == "snow":
        fields = {variable: (np.uint8(np.where(LAT[:, None] > 80, 211, values)), {"units": "none"})}
    elif name in ("MOD11C3", "VJ121C3", "MOD08_M3"):
        steps = {key: 0.02 if "LST" in key else float(own.max()) / 3e4 for key, own in maps.items()}
        fields = {
            key: (
                np.round(own / steps[key]).astype("u2"),
                {"scale_factor": steps[key], "_FillValue": 0},
            )
            for key, own in maps.items()
        }
    elif name.startswith("OM"):
        return write_hdf5(path, {variable: (values[::-1], {})}, SOUTH_FIRST)
    elif name == "MOP03JM":
        fields = {variable: (np.dstack([values.T + 50, values.T]), {"units": "ppbv"})}
        fields |= {"Latitude": (LAT, {}), "Longitude": (LON, {}), "Pressure": ([800.0, 700.0], {})}
        return write_hdf5(path, fields, dims={variable: ["XDim", "YDim", "Prs"]})
    else:
        return _write_netcdf(path, name, maps)
    where = {"place": tile(*place)} if place else {}
    if name.startswith("MOD"):
        return write_hdf4(path, fields, period=period, **where)
    return write_hdf5(path, fields, **where)


def _write_netcdf(path, name, maps):
    arrays = {key: xr.DataArray(own, {"lat": LAT, "lon": LON}) for key, own in maps.items()}
    if name == "M2TMNXSLV":
        arrays["TQV"] = (10 * arrays["TQV"]).assign_attrs(units="kg m-2")
        arrays["TO3"].attrs["units"] = "Dobsons"
    if name.startswith("SNDR"):
        arrays = {
            k: (v * 44.01 / 28.97e9).expand_dims(orbit_pass=[13.5, 1.5]) for k, v in arrays.items()
        }
    if name.startswith("CLDPROP"):
        groups = {key.split("/")[0]: own.T.to_dataset(name="Mean") for key, own in arrays.items()}
        return xr.DataTree.from_dict(groups).to_netcdf(path, engine="netcdf4")
    return xr.Dataset(arrays).to_netcdf(path, engine="netcdf4")
