"""The container's health check. It finds the server by the server's own settings."""

import os
import sys
from http.client import HTTPConnection, HTTPException

from purgatorio.config import load_settings
from purgatorio.settings import SettingsError
from purgatorio.urls import parse_authority, path_of

try:
    settings = load_settings({}, os.environ, None)
    host, port = parse_authority(settings.listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    connection = HTTPConnection(host, port, timeout=15)
    connection.request("GET", f"{path_of(settings.domain)}/healthz")
    response = connection.getresponse()
    print(response.read().decode(errors="replace"), end="")
except (OSError, HTTPException, SettingsError) as error:
    sys.exit(f"cannot ask the server: {error}")
sys.exit(response.status != 200)
