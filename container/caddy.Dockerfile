# Caddy's own image runs as root.
FROM caddy:2
COPY Caddyfile /etc/caddy/Caddyfile
RUN chmod 644 /etc/caddy/Caddyfile && chown -R 7335:7335 /data /config
USER 7335:7335
