# One image for the Prefect server, the flow worker and the Dask cluster, so that their versions
# agree. Build it from the repository root: docker build -f deploy/Dockerfile -t eo-fill .
# PyPI's torch brings its own CUDA libraries; the host needs only NVIDIA's driver and toolkit.
FROM python:3.14-slim

# rasterio's wheel links against the system's libexpat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY eo_fill /src/eo_fill
COPY flows /src/flows
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -rf /src
COPY deploy/prefect.yaml /deploy/prefect.yaml

# Compose runs as the project's owner, who has no home or name in the image.
ENV HOME=/tmp \
    USER=eo-fill \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false
USER 1000:1000
WORKDIR /project
CMD ["eo-fill", "--help"]
