# Builds the agent's container image. From the repository's root:
#   docker build --file deploy/Dockerfile --tag goodput .
# With `--build-context binary=DIR`, the image takes the prebuilt DIR/goodput and nothing is compiled.

ARG BUILDER=docker.io/library/rust:1.95-bookworm
# The agent loads NVIDIA's NVML library at run time, so the base image must have glibc.
ARG BASE=gcr.io/distroless/cc-debian12

FROM ${BUILDER} AS build
# cargo-auditable embeds the list of dependencies in the binary, for SBOM tools and vulnerability scanners.
RUN cargo install --locked cargo-auditable@0.7.7
WORKDIR /src
COPY . .
ARG PROFILE=release
RUN cargo auditable install --locked --path . --profile "$PROFILE" --root /out

FROM scratch AS binary
COPY --from=build /out/bin/goodput /goodput

FROM ${BASE}
LABEL org.opencontainers.image.title=goodput \
      org.opencontainers.image.description="Measures how much of a training job's time became progress" \
      org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /usr/share/doc/goodput/LICENSE
COPY --from=binary --chmod=755 /goodput /usr/local/bin/goodput
# The image defaults to a non-root user. The Helm chart overrides that, because only root can read pod logs.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/goodput"]
CMD ["agent"]
