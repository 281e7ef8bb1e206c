"""What a browser, Prometheus or a health check sees of a server."""
