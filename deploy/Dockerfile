# Build from the repository's root, with --target cpu, cuda or proxy. Each step is a script of deploy/image, so that
# tests/install/fresh_root can run it without a container engine.

FROM debian:12.13-slim AS debian

# Only files are taken from it. Those for Ubuntu 22.04 need no newer glibc than Debian 12 has.
FROM nvidia/cuda:13.0.2-devel-ubuntu22.04 AS toolkit

FROM debian AS toolchain
COPY deploy/packages.sh /src/deploy/
COPY deploy/image/install-toolchain /src/deploy/image/
RUN /src/deploy/image/install-toolchain

FROM toolchain AS build-cpu
COPY . /src
RUN /src/deploy/image/build-package OFF

FROM toolchain AS build-cuda
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda
COPY . /src
RUN /src/deploy/image/build-package ON

FROM debian AS proxy
RUN --mount=source=deploy,target=/src/deploy /src/deploy/image/install-proxy
USER 10001:10001
EXPOSE 50051 8000
# HAProxy then takes no new connection, and lets the open ones end.
STOPSIGNAL SIGUSR1
CMD ["haproxy", "-db", "-f", "/etc/haproxy/haproxy.cfg"]

FROM debian AS runtime
ENV HF_HOME=/models
EXPOSE 50051 8000
CMD ["treespec", "serve", "--listen", "0.0.0.0:50051", "--http", "0.0.0.0:8000", \
     "--model", "/usr/share/treespec/demo/target", "--drafter", "/usr/share/treespec/demo/drafter"]

FROM runtime AS cuda
COPY --from=toolkit /usr/lib/x86_64-linux-gnu/libnccl.so.2 /usr/lib/x86_64-linux-gnu/
COPY --from=toolkit /NGC-DL-CONTAINER-LICENSE /usr/share/doc/cuda/
RUN --mount=source=deploy,target=/src/deploy --mount=from=build-cuda,source=/package,target=/package \
    /src/deploy/image/install-treespec
# The host supplies the driver. Some Kubernetes clusters mount it at this path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001

FROM runtime AS cpu
RUN --mount=source=deploy,target=/src/deploy --mount=from=build-cpu,source=/package,target=/package \
    /src/deploy/image/install-treespec
USER 10001:10001
