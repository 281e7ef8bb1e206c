"""What is asked for, when the server may answer under a path."""

from aiohttp import web

ROUTE = web.RequestKey("route", str)
"""The request's path without the domain's own, still percent-encoded. It starts with a slash."""
