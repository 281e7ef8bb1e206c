"""What a browser, Prometheus or a health check sees of a server."""

from purgatorio.web.site import Site

__all__ = ["Site"]
