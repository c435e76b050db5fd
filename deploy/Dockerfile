# From the repository's root:
#   docker build -f deploy/Dockerfile -t kiteray:cpu .
#   docker build -f deploy/Dockerfile -t kiteray:cuda --build-arg TORCH=cu130 .
# torch's CUDA wheels carry their own libraries, so the host needs only a driver.
FROM python:3.11-slim

ARG TORCH=cpu
# KubeRay's own probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" torch torchvision

COPY pyproject.toml README.md LICENSE /src/
COPY kiteray /src/kiteray
COPY cli /src/cli
RUN pip install --no-cache-dir '/src[heic]' \
    && rm -rf /src \
    && useradd --uid 1000 --create-home kiteray \
    && install -d -o kiteray /state /data

USER 1000
WORKDIR /home/kiteray
ENV KITERAY_HOME=/state RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
CMD ["kiteray", "serve", "--host", "0.0.0.0", "--data-root", "/data"]
