# The image that `cargo xtask dist` makes, for those who build with a container engine.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo xtask rootfs /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin:/usr/bin
ENTRYPOINT ["/usr/local/bin/kubectl-holdfast"]
