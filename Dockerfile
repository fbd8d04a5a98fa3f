# Any Debian 12+ image will do, and any Ubuntu that has GCC 16 or Clang 22.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build package
COPY . .
RUN scripts/package

FROM ${BASE_IMAGE}
COPY --from=build /source/build/quantd_*.deb /tmp/
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends /tmp/quantd_*.deb \
    && apt-get clean && rm -r /tmp/quantd_*.deb /var/lib/apt/lists/* \
    && groupadd --gid 7420 quantd \
    && useradd --uid 7420 --gid quantd --home-dir /var/lib/quantd --shell /usr/sbin/nologin quantd \
    && install -d -m 0700 -o quantd -g quantd /var/lib/quantd

# The health check takes the Unix socket, so that it also works when TCP speaks TLS.
ENV QUANTD_LISTEN=0.0.0.0:7420,unix:/tmp/quantd.sock \
    QUANTD_URL=unix:/tmp/quantd.sock \
    QUANTD_CONFIG=/etc/quantd/quantd.conf \
    QUANTD_DATA_DIR=/var/lib/quantd \
    QUANTD_TOKENS_FILE=/var/lib/quantd/tokens \
    QUANTD_CREATE_TOKENS=true
USER 7420:7420
VOLUME /var/lib/quantd
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["quantd", "health"]
ENTRYPOINT ["quantd"]
CMD ["serve"]
