# From the repository's root: docker build -f deploy/Dockerfile -t spkstream:0.1.0 .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=postgres
WORKDIR /source
COPY . .
RUN python -m venv /opt/spkstream \
    && /opt/spkstream/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/spkstream /opt/spkstream
ENV PATH=/opt/spkstream/bin:${PATH}
RUN spkstream warm \
    && useradd --uid 10001 --user-group --home-dir /var/lib/spkstream --shell /usr/sbin/nologin spkstream \
    && install -d -m 700 -o spkstream -g spkstream /var/lib/spkstream /keys
USER 10001:10001
ENV HOME=/var/lib/spkstream
WORKDIR /var/lib/spkstream
ENTRYPOINT ["spkstream"]
CMD ["--help"]
