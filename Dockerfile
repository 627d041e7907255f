# Any Debian or Ubuntu image with Python 3.11 or later, and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# pip reads these, for a build from a mirror or from a folder of wheels.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
# "[tracing]" adds the OpenTelemetry exporter.
ARG EXTRAS=""
COPY pyproject.toml constraints.txt README.md /src/
COPY peer /src/peer
COPY node /src/node
RUN python3 -m venv /opt/covey \
    && /opt/covey/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS}"

FROM ${BASE_IMAGE}
# Turns run in bubblewrap where the container may make namespaces, and else under Landlock, which needs no package.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates git git-lfs tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 covey \
    && useradd --uid 10001 --gid covey --home-dir /var/lib/covey --no-create-home covey \
    && install -d -o covey -g covey /var/lib/covey
COPY --from=build /opt/covey /opt/covey

# The node's home lies one level down: the root of a volume often belongs to root, and is open to others.
ENV PATH=/opt/covey/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    HOME=/var/lib/covey \
    COVEY_HOME=/var/lib/covey/node \
    COVEY_LISTEN__API=0.0.0.0:7400 \
    COVEY_LISTEN__MESH=0.0.0.0:7401 \
    COVEY_LISTEN__HTTP=0.0.0.0:18800
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
WORKDIR /var/lib/covey
VOLUME /var/lib/covey
EXPOSE 7400 7401 18800
# Unlike /healthz, this works wherever the node listens, and with HTTP off or behind TLS.
HEALTHCHECK --interval=30s --timeout=15s --start-period=30s CMD ["covey", "status"]
# -s: it also reaps where it is not process 1.
ENTRYPOINT ["tini", "-s", "--", "covey"]
CMD ["serve"]
