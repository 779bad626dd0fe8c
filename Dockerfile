# For CUDA:  docker build -t pickrank:cuda .
# For CPUs:  docker build -t pickrank:cpu --build-arg TORCH_INDEX=URL .
#            with the URL of PyTorch's index of CPU wheels, which saves gigabytes.
# With --build-arg ENCODER=NAME, that encoder is in the image, as the folder /models/encoder.
FROM python:3.11-slim

# Ray's cluster launcher needs rsync, its autoscaler needs ssh, and KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/pickrank
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

# On Linux torch's default build brings its own CUDA libraries, and needs only the host's driver,
# at version 580 or later. GKE mounts that at /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ARG TORCH_INDEX=""
COPY constraints.txt ./
RUN pip install -c constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

COPY pyproject.toml README.md ./
COPY platform platform
RUN pip install -c constraints.txt '.[s3]' && rm -rf platform build
COPY jobs jobs
COPY serve serve

ARG ENCODER=""
RUN [ -z "$ENCODER" ] || { HF_HOME=/tmp/hub python -m pickrank.encoders.bake "$ENCODER" /models/encoder \
    && rm -rf /tmp/hub; }

# The launcher copies files in as the host's user, whose id is 1000 on Ubuntu.
RUN useradd --create-home --uid 1000 ray
USER ray
# The launcher mounts Ray's token under the image's HOME, or else under /root.
ENV HOME=/home/ray PICKRANK_HOME=/home/ray/.pickrank
RUN mkdir /home/ray/.ray
CMD ["pickrank", "--help"]
