# One image for scheduler, worker and client, so that their versions cannot differ.
# From the repository's root: docker build --file docker/Dockerfile --tag dclust .

# openTSNE has no wheel for Arm, where it needs this stage's compiler and the next one's libgomp.
FROM python:3.11-trixie AS build
RUN python -m venv /opt/dclust
COPY docker/requirements.txt /source/
RUN /opt/dclust/bin/pip install --no-cache-dir --requirement /source/requirements.txt
COPY pyproject.toml README.md LICENSE /source/
COPY dclust /source/dclust
RUN /opt/dclust/bin/pip install --no-cache-dir --no-deps /source && /opt/dclust/bin/pip check

FROM python:3.11-slim-trixie
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 openssl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/dclust /opt/dclust
COPY --chmod=755 docker/make-certificate /usr/local/bin/
# A new volume takes the mode of its mount point, so any user id can fill these two.
RUN useradd --uid 1000 --no-create-home dclust && install --directory --mode 1777 /cache /tls
ENV PATH=/opt/dclust/bin:$PATH HOME=/tmp XDG_CACHE_HOME=/cache
USER 1000:1000
WORKDIR /data
CMD ["dclust", "--help"]
