# From the repository's root:
#   docker build -f deploy/Dockerfile -t squadsense:0.2.0 .
#   docker build -f deploy/Dockerfile -t squadsense:0.2.0-cuda --target cuda .

# Any glibc image with useradd and venv. constraints.txt is resolved for Python 3.11.
ARG BASE=python:3.11-slim
FROM ${BASE} AS base

# Kubernetes can check runAsNonRoot only against a number, and torch needs the number to have a name.
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin squadsense \
    && install -d -o squadsense /var/lib/squadsense # for a volume that holds the archive

# A distribution's own Python refuses pip outside a virtual environment.
RUN python3 -m venv /opt/squadsense
ENV PATH=/opt/squadsense/bin:$PATH
RUN --mount=type=bind,target=/src --mount=type=cache,target=/root/.cache/pip \
    pip install --no-compile --constraint /src/constraints.txt /src

# So that a new container is ready at once, the image holds bytecode that does not depend on mtimes, and the models'
# machine code for any CPU. A slim image has no bytecode for the standard library. Some packages hold files that are
# not valid Python, so compileall's status is ignored.
RUN python -m compileall -qq -j 0 --invalidation-mode unchecked-hash /opt/squadsense/lib \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" || true
RUN squadsense compile --portable

# A container has its ports to itself, so the gateway and the workers all listen on the same one.
ENV SQUADSENSE_HOST=0.0.0.0
ENV SQUADSENSE_PORT=8080
ENV SQUADSENSE_METRICS_PORT=8080
EXPOSE 8080

# Nothing is written outside /tmp and the archive, so the root file system can be read-only.
ENV NUMBA_CACHE_DIR=/tmp/numba
ENV MPLCONFIGDIR=/tmp/matplotlib

# Otherwise ONNX Runtime reports its use to Microsoft.
ENV ORT_DISABLE_TELEMETRY=1

ENTRYPOINT ["squadsense"]
CMD ["serve"]


# torch's wheels bring CUDA and cuDNN, and the container runtime brings the driver, so no NVIDIA base image is needed.
FROM base AS cuda
RUN --mount=type=bind,target=/src --mount=type=cache,target=/root/.cache/pip \
    pip install --no-compile --constraint /src/constraints.txt "/src[torch]"
# pip has installed squadsense afresh.
RUN python -m compileall -qq -j 0 --invalidation-mode unchecked-hash /opt/squadsense/lib || true
RUN squadsense compile --portable
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV CUDA_CACHE_PATH=/tmp/cuda
USER 10001


# Last, so that it is the default.
FROM base AS cpu
USER 10001
