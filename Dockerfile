FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/purgatorio \
    && /opt/purgatorio/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner and mode of the directory that it covers.
RUN useradd --uid 7334 --user-group --home-dir /data --shell /usr/sbin/nologin purgatorio \
    && install --directory --owner 7334 --group 7334 --mode 0700 /data
COPY --from=build /opt/purgatorio /opt/purgatorio
COPY --chown=7334 container/health.py /opt/purgatorio/
ENV PATH=/opt/purgatorio/bin:$PATH PURGATORIO_DATA=/data PURGATORIO_LISTEN=0.0.0.0:7334
USER 7334:7334
VOLUME /data
EXPOSE 7334
HEALTHCHECK --interval=30s --timeout=20s --start-period=60s \
    CMD ["python", "/opt/purgatorio/health.py"]
# tini passes signals to the server alone, and reaps what a killed git leaves behind.
ENTRYPOINT ["tini", "--", "purgatorio"]
CMD ["serve"]
