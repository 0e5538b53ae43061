# One image for heads, workers and drivers, so that their Ray, Python and Skerry match.
# From the repository root:  docker build -f deploy/Dockerfile -t skerry:0.3.0 .
FROM python:3.14-slim-trixie

# KubeRay's probes use wget, and the cluster launcher runs ssh and rsync in the head's container.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/skerry
COPY . .
RUN pip install --no-cache-dir -c constraints.txt ".[cluster]" \
    && useradd --create-home --uid 1000 skerry \
    && install -d -o skerry -g skerry /results

# The token is passed when a container starts; it is never part of the image.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0

USER 1000
WORKDIR /results
CMD ["skerry", "--help"]
