"""Loopback stand-ins for a mirror, the Internet Archive and GIBS, that can be told to misbehave.

They follow the services' documented replies. The live services were never contacted.
"""

import io
import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import numpy as np
from PIL import Image

from eo_fill.core.months import ordinal

NOTICE = b'<!DOCTYPE html><html><body>NEO has closed. <a href="/logo.png">NASA</a></body></html>'


class Service(ThreadingHTTPServer):
    """`answer(path, query)` gives a body or None. `faults[text]` lists what befalls, in turn, the
    requests whose URL has that text."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = defaultdict(list)
        self.requests, self.times, self.headers = [], [], []
        self.closing = threading.Event()

    def asked(self, text):
        return sum(text in request for request in self.requests)


@contextmanager
def serving(answer):
    with Service(answer) as service:
        threading.Thread(target=service.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield service
        finally:
            service.closing.set()
            service.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url, asked = self.server, urlsplit(self.path), unquote(self.path)
        server.requests.append(asked)
        server.times.append(time.monotonic())
        server.headers.append(self.headers)
        if url.path == "/notice":
            return self.reply(200, NOTICE)
        body = server.answer(unquote(url.path), dict(parse_qsl(url.query, True)))
        due = [faults for text, faults in server.faults.items() if text in asked and faults]
        with suppress(ConnectionError):
            self.misbehave(due[0].pop(0) if due else None if body is not None else 404, body)

    def do_HEAD(self):
        body = self.server.answer(unquote(self.path), {})
        self.reply(404 if body is None else 200, b"", length=len(body or b""))

    def misbehave(self, fault, body):
        match fault:
            case None:
                self.reply(200, body, ETag=str(hash(body)))
            case int():
                self.reply(fault, b"<html>No</html>")
            case ("wait", seconds):
                self.reply(429, b"", **{"Retry-After": str(seconds)})
            case bytes():
                self.reply(200, fault)
            case "redirect":
                self.reply(301, b"", Location="/notice")
            case "stall":
                self.server.closing.wait()
            case "cut":
                self.reply(200, body[: len(body) // 2], length=len(body))
            case "headers":
                self.reply(200, b"", length=len(body), ETag=str(hash(body)))
            case "cut at the source":
                self.reply(200, body[: len(body) // 2])
            case "huge":
                self.reply(200, b"", length=10**12)
            case "drip":
                self.reply(200, b"", length=10**6)
                while not self.server.closing.wait(0.02):
                    self.wfile.write(b"0")

    def reply(self, status, body, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def mirror(root):
    """A folder, with listings in the style of Apache's."""

    def answer(path, query):
        local = root / path.lstrip("/")
        if not local.is_dir():
            return local.read_bytes() if local.exists() else None
        rows = [
            f'<tr><td><a href="{quote(path + child.name)}{"/" * child.is_dir()}">{child.name}</a>'
            f"</td><td>{time.strftime('%Y-%m-%d %H:%M', time.gmtime(child.stat().st_mtime))}</td>"
            f"<td>{child.stat().st_size}</td></tr>"
            for child in sorted(local.iterdir())
        ]
        top = '<a href="?C=N;O=D">Name</a><a href="../">Parent</a><a href="README.txt">README</a>'
        return f"<html><body>{top}<table>{''.join(rows)}</table></body></html>".encode()

    return answer


def wayback(root):
    """Three captures of each file in `root`/FORMAT/ID: a good one, a redirect and the notice."""
    site = "neo.gsfc.nasa.gov/archive/"

    def answer(path, query):
        if path == "/cdx/search/cdx":
            assert (query["matchType"], query["output"]) == ("prefix", "json")
            originals = (f"{site}{file.relative_to(root)}" for file in sorted(root.glob("*/*/*")))
            rows = [
                ["key", timestamp, f"https://{original}", kind, status, "DIGEST", "1"]
                for original in originals
                if original.startswith(query["url"])
                for timestamp, kind, status in [
                    ("20250401000000", "application/octet-stream", "200"),
                    ("20260501000000", "unk", "301"),
                    ("20261001000000", "warc/revisit", "200"),
                ]
            ]
            header = [
                "urlkey",
                "timestamp",
                "original",
                "mimetype",
                "statuscode",
                "digest",
                "length",
            ]
            return json.dumps([header, *rows] if rows else []).encode()
        good = f"/web/20250401000000id_/https://{site}"
        return (root / path.removeprefix(good)).read_bytes() if path.startswith(good) else NOTICE

    return answer


def png(rgba):
    content = io.BytesIO()
    Image.fromarray(np.asarray(rgba, np.uint8)).save(content, "PNG")
    return content.getvalue()


def gibs(layers):
    """`layers` maps an id to (months -> map, time domain, units, lowest value, step).

    Like the real WMS, it answers for any date with the nearest month that it has.
    """

    def answer(path, query):
        if path.startswith("/colormaps/v1.3/"):
            return _colour_map(*layers[path.split("/colours_of_")[1].removesuffix(".xml")][2:])
        if query["REQUEST"] == "GetCapabilities":
            return _capabilities(layers)
        if query["REQUEST"] == "DescribeDomains":
            assert (path, query["TILEMATRIXSET"]) == ("/wmts/epsg4326/best/wmts.cgi", "2km")
            return (
                '<Domains xmlns:ows="http://www.opengis.net/ows/1.1"><DimensionDomain><ows:Identifier>'
                f"time</ows:Identifier><Domain>{layers[query['LAYER']][1]}</Domain><Size>1</Size>"
                "</DimensionDomain></Domains>"
            ).encode()
        assert (path, query["STYLES"]) == ("/wms/epsg4326/best/wms.cgi", "")
        assert (query["VERSION"], query["BBOX"]) == ("1.1.1", "-180,-90,180,90")
        maps, _, _, low, step = layers[query["LAYERS"]]
        values = maps[min(maps, key=lambda month: abs(ordinal(month) - ordinal(query["TIME"])))]
        width, height = int(query["WIDTH"]), int(query["HEIGHT"])
        values = np.kron(values, np.ones((height // len(values), width // len(values[0]))))
        bins = np.nan_to_num((values - low) // step)
        return png(np.dstack([bins, 255 - bins, bins * 0 + 7, 255 * ~np.isnan(values)]))

    return answer


def _capabilities(layers):
    role = "http://earthdata.nasa.gov/gibs/metadata-type/colormap/1.3"
    described = "".join(
        f'<Layer><ows:Identifier>{layer}</ows:Identifier><ows:Metadata xlink:role="{role}" '
        f'xlink:href="https://gibs.invalid/colormaps/v1.3/colours_of_{layer}.xml"/>'
        "<TileMatrixSetLink><TileMatrixSet>2km</TileMatrixSet></TileMatrixSetLink></Layer>"
        for layer in layers
    )
    return (
        '<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows'
        f'/1.1" xmlns:xlink="http://www.w3.org/1999/xlink"><Contents>{described}</Contents>'
        "</Capabilities>"
    ).encode()


def _colour_map(units, low, step):
    entries = "".join(
        f'<ColorMapEntry rgb="{n},{255 - n},7" transparent="false" '
        f'value="[{low + n * step},{low + (n + 1) * step})"/>'
        for n in range(250)
    )
    nodata = '<ColorMapEntry rgb="0,0,0" transparent="true" nodata="true"/>'
    return (
        f'<ColorMaps><ColorMap title="No Data"><Entries>{nodata}</Entries></ColorMap>'
        f'<ColorMap units="{units}"><Entries>{entries}</Entries></ColorMap></ColorMaps>'
    ).encode()
