# One image for every node. From the repository's root:
#   docker build -f cluster/Dockerfile -t distrl .
FROM python:3.14-slim

COPY pyproject.toml uv.lock README.md /source/
COPY distrl /source/distrl
# hadolint ignore=DL3013
RUN pip install --no-cache-dir uv \
    && UV_PROJECT_ENVIRONMENT=/opt/distrl uv sync --project /source --locked --no-editable --no-cache --group cluster \
    && useradd --create-home --uid 1000 distrl
ENV PATH=/opt/distrl/bin:$PATH

USER 1000
WORKDIR /home/distrl
# The token itself is never part of the image: give it in RAY_AUTH_TOKEN.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
CMD ["distrl", "--help"]
