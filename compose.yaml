# Purgatorio behind Caddy, which gets the certificate. See docs/deployment.md.
name: purgatorio

services:
  purgatorio:
    build: .
    environment:
      PURGATORIO_DOMAIN: ${DOMAIN:?set DOMAIN to the public host name, such as git.example.org}
      # No port is published, so clients can come only through Caddy.
      PURGATORIO_TRUSTED_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fc00::/7
      PURGATORIO_MAX_REPO_BYTES: 2GiB
      PURGATORIO_MAX_OWNER_BYTES: 10GiB
      PURGATORIO_MIN_FREE_BYTES: 2GiB
    volumes:
      - data:/data
    restart: unless-stopped
    # The server ends within 7 seconds of SIGTERM.
    stop_grace_period: 15s
    ulimits:
      nofile: 65536
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  caddy:
    build:
      context: container
      dockerfile: caddy.Dockerfile
    environment:
      DOMAIN: ${DOMAIN}
    ports:
      - "80:80"
      - "443:443"
      - "443:443/udp"
    volumes:
      - certificates:/data
    depends_on:
      - purgatorio
    restart: unless-stopped
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]

volumes:
  data:
  certificates:
