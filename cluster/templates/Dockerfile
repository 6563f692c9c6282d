# From the checkout's root: docker build -f cluster/templates/Dockerfile -t orchestrator .
FROM python:3.14-slim

# KubeRay's health probes call wget. PyTorch's wheel includes the CUDA libraries; the host provides the driver.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY orchestrator /src/orchestrator
COPY models /src/models
COPY search_spaces /src/search_spaces
COPY cluster /src/cluster
RUN pip install --no-cache-dir '/src[cluster]' && useradd --create-home --uid 1000 ray

USER ray
WORKDIR /home/ray
# If this file is in its home directory, Ray's head does not query the cloud providers' metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
