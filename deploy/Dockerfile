# One image is the coordinator and the sidecar. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t xbaton:0.1.0 .
#   docker build -f deploy/Dockerfile -t xbaton-viewer:0.1.0 --target viewer .   # with XProf

ARG BASE=python:3.12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY orchestrator orchestrator
COPY agent agent
COPY stock stock
COPY xspace xspace
COPY core core
COPY protos protos
RUN python -m venv /opt/xbaton \
 && /opt/xbaton/bin/pip install --no-cache-dir -c constraints.txt '.[gcs,kubernetes,postgres,pyspy,s3]'

FROM ${BASE} AS build-exec
WORKDIR /source
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY deploy/xbaton-exec.c ./
RUN cc -Os -s -static -o xbaton-exec xbaton-exec.c

FROM build AS build-viewer
RUN /opt/xbaton/bin/pip install --no-cache-dir -c constraints.txt xprof

# The sidecar also needs the base's /bin/sh, chmod, cp, sleep and timeout.
FROM ${BASE} AS runtime
ENV PATH=/opt/xbaton/bin:$PATH
# A number, since the kubelet cannot tell from a name that it is not root.
USER 65532:65532

FROM runtime AS viewer
COPY --from=build-viewer /opt/xbaton /opt/xbaton
ENTRYPOINT ["xprof"]

FROM runtime
COPY --from=build /opt/xbaton /opt/xbaton
COPY --from=build-exec /source/xbaton-exec /opt/xbaton/bin/
ENTRYPOINT ["xbaton"]
