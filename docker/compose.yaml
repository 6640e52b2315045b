# A Dask cluster with mutual TLS, and the job that a timer runs on it. No port is published.
#   docker compose up --detach --scale worker=4
#   docker compose run --rm nightly
name: dclust

x-container: &container
  image: dclust
  user: ${DCLUST_USER:-1000:1000}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-member: &member
  <<: *container
  pull_policy: never
  environment:
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: &certificate /tls/cluster.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: *certificate
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: *certificate
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: *certificate
    # Dask's HTTP pages would bypass TLS.
    DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: "[]"
    DASK_DISTRIBUTED__WORKER__HTTP__ROUTES: "[]"
    # Dask would keep its last 1,000 messages to each worker, with the models in them.
    DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH: "0"
    # Workers spill here; /tmp is memory.
    DASK_TEMPORARY_DIRECTORY: /cache
  volumes:
    - ${DCLUST_DATA:-./data}:/data
    - cache:/cache
    - tls:/tls:ro

services:
  certificate:
    <<: *container
    # Only this service builds the image, and the others start after it.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: make-certificate /tls/cluster.pem
    network_mode: none
    volumes:
      - tls:/tls

  scheduler:
    <<: *member
    command: dask scheduler --host tls://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
    depends_on:
      certificate:
        condition: service_completed_successfully

  worker:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --interface eth0 --nthreads ${DCLUST_THREADS:-2}
      --preload dclust.service.preload --no-dashboard --dashboard-address 127.0.0.1:0
    # A worker takes its memory limit from the container's.
    mem_limit: ${DCLUST_MEMORY:-4g}
    scale: 2
    restart: unless-stopped
    depends_on: [scheduler]

  nightly:
    <<: *member
    command: dclust run /data/nightly.toml --scheduler tls://scheduler:8786
    profiles: [job]
    # Not the workers, whose number `run` would reset.
    depends_on: [scheduler]

volumes:
  cache:
  tls:
