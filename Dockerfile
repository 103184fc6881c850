# An image for Ray's nodes, or for a Kubernetes job. torch brings its own CUDA libraries.
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY pyproject.toml README.md LICENSE /source/
COPY conf /source/conf
COPY pipeline /source/pipeline
RUN python -m venv /opt/wordtable && /opt/wordtable/bin/pip install --no-cache-dir "/source[ray,s3]" "ray[default]"

FROM python:3.12-slim
# KubeRay's probes call wget. Triton compiles a launcher in C when a GPU kernel first runs.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev wget && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/wordtable /opt/wordtable
# KubeRay starts a login shell, which resets PATH.
RUN ln -s /opt/wordtable/bin/ray /opt/wordtable/bin/wordtable /usr/local/bin/ && useradd --create-home worker
USER worker
CMD ["wordtable", "--help"]
