# docker build -t pickrank:cpu .
# docker build -t pickrank:cuda --build-arg DEVICE=cuda .
# With --build-arg ENCODER=NAME, that encoder is in the image, as the folder /models/encoder.
FROM python:3.11-slim

# Ray's cluster launcher needs rsync, and KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/pickrank
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

# On Linux torch's default build brings its own CUDA libraries, and needs only the host's driver.
ARG DEVICE=cpu
COPY constraints.txt ./
RUN case "$DEVICE" in \
      cpu) pip install -c constraints.txt --index-url https://download.pytorch.org/whl/cpu torch ;; \
      cuda) pip install -c constraints.txt torch ;; \
      *) echo "DEVICE is cpu or cuda" >&2; exit 2 ;; \
    esac

COPY pyproject.toml README.md ./
COPY platform platform
RUN pip install -c constraints.txt '.[s3]' && rm -rf platform build
COPY jobs jobs
COPY serve serve

ARG ENCODER=""
RUN [ -z "$ENCODER" ] || python -c \
    'import sys, sentence_transformers as st; st.SentenceTransformer(sys.argv[1]).save("/models/encoder")' \
    "$ENCODER"

RUN useradd --create-home --uid 1000 ray
USER ray
ENV PICKRANK_HOME=/home/ray/.pickrank
CMD ["pickrank", "--help"]
