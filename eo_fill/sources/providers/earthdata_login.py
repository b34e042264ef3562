"""A token for NASA Earthdata, and the hosts that may see it."""

import base64
import ipaddress
import json
import netrc
import os
import threading
from contextlib import suppress

import httpx

from eo_fill.config.layers import SourceConfig
from eo_fill.core.errors import EoFillError
from eo_fill.sources.transports.http import Authoriser, HttpClient, RefusedError, Reply

LOGIN_HOST = "urs.earthdata.nasa.gov"
HOW_TO_LOG_IN = (
    "Set EARTHDATA_USERNAME and EARTHDATA_PASSWORD, or EARTHDATA_TOKEN, or add "
    f"{LOGIN_HOST} to ~/.netrc."
)


def is_nasa(url: httpx.URL) -> bool:
    return url.scheme == "https" and url.host.endswith(".nasa.gov")


def _is_loopback(url: httpx.URL) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(url.host).is_loopback
    return url.host == "localhost"


class Login:
    def __init__(self, service: httpx.URL, config: SourceConfig, hosts: HttpClient) -> None:
        self._service, self._config, self._hosts = service, config, hosts
        self._token = os.environ.get("EARTHDATA_TOKEN", "").strip() or None
        self._lock, self._fault = threading.Lock(), ""

    def may_see(self, url: httpx.URL) -> bool:
        """NASA's hosts; or only the service, if it is a tunnel or stand-in on this machine."""
        if _is_loopback(self._service):
            return (url.scheme, url.netloc) == (self._service.scheme, self._service.netloc)
        return is_nasa(url)

    def token(self, refused: str | None = None) -> str | None:
        """Another than the one that was `refused`, if there is a password to trade for it."""
        with self._lock:
            if self._fault:  # trying a wrong password for every file would lock the account
                raise EoFillError(self._fault)
            if self._token in (None, refused) and (account := _account()):
                self._token = self._traded(*account)
            return self._token

    def authoriser(self, token: str | None) -> Authoriser:
        return lambda url: f"Bearer {token}" if token and self.may_see(url) else None

    def _traded(self, user: str, password: str) -> str:
        host = self._service if _is_loopback(self._service) else httpx.URL(f"https://{LOGIN_HOST}")
        url = host.copy_with(path="/api/users/find_or_create_token", query=None, userinfo=b"")
        basic = f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"

        def token_in(reply: Reply) -> str:
            return str(json.loads(reply.content)["access_token"])

        try:
            options = {"headers": {"Authorization": basic}, "follow_redirects": False}
            return self._hosts.reply(url, self._config, token_in, method="POST", **options)  # type: ignore[arg-type]
        except RefusedError, ValueError, KeyError, TypeError:
            self._fault = f"Earthdata Login refused the user name and password. {HOW_TO_LOG_IN}"
            raise EoFillError(self._fault) from None


def _account() -> tuple[str, str] | None:
    user, password = (os.environ.get(f"EARTHDATA_{name}") for name in ("USERNAME", "PASSWORD"))
    if user and password:
        return user, password
    try:
        # Not its `default` entry, which is meant for other services.
        found = netrc.netrc(os.environ.get("NETRC")).hosts.get(LOGIN_HOST)
    except FileNotFoundError:
        return None
    except OSError, UnicodeError, netrc.NetrcParseError:  # whose text may quote a password
        raise EoFillError(
            "the .netrc file cannot be used. Correct it, and let only its owner read it."
        ) from None
    return (found[0], found[2]) if found else None
