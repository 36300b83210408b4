# Behind a mirror, override these two, and CARGO_MIRROR below. The runtime's glibc must be no older than the builder's.
ARG BUILD_IMAGE=rust:1.95-slim-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
# A registry index to use in place of crates.io, such as sparse+https://mirror.example/index/
ARG CARGO_MIRROR=""
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY build.rs hot-functions.ld ./
COPY src src
COPY fuzz/main.rs fuzz/
# Cargo goes by file times, which COPY keeps. Without the touch, sources older than the cache would get its binary.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target,sharing=locked \
    if [ -n "$CARGO_MIRROR" ]; then \
        mkdir .cargo && \
        printf '[source]\ncrates-io.replace-with = "mirror"\nmirror.registry = "%s"\n' "$CARGO_MIRROR" \
            >.cargo/config.toml; \
    fi && \
    touch build.rs && \
    cargo build --profile dist --locked --bin outrigger && \
    cp target/dist/outrigger outrigger

# Not a distroless image: MCP servers are watched over by /bin/sh and sleep.
FROM ${RUNTIME_IMAGE}
RUN groupadd --gid 10001 outrigger && \
    useradd --uid 10001 --gid 10001 --create-home --shell /usr/sbin/nologin outrigger && \
    install --directory --owner 10001 --group 10001 --mode 0700 /data
# The builder's roots, so that no package mirror is needed.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /build/outrigger /usr/local/bin/outrigger
COPY LICENSE /usr/share/doc/outrigger/LICENSE
ENV OUTRIGGER_LISTEN=0.0.0.0:8484 \
    OUTRIGGER_DATA_DIR=/data
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 8484
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["outrigger", "health"]
ENTRYPOINT ["outrigger"]
