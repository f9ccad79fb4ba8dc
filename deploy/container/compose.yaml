# NATS, a frontend and a worker on one host. Models are read from /srv/models.
name: kvyard

x-kvyard: &kvyard
  image: kvyard:0.2.0
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Writes the files of the cluster, the first time.
  init:
    <<: *kvyard
    command:
      - sh
      - -ec
      - |
        cd /var/lib/kvyard-site
        [ -e frontend.join ] || kvyard init --dir . --frontend frontend --nats nats
        cp nats1/* /var/lib/kvyard
    volumes: ["site:/var/lib/kvyard-site", "nats:/var/lib/kvyard"]

  nats:
    <<: *kvyard
    image: docker.io/library/nats:2.11-alpine
    user: "10001:10001"
    working_dir: /data
    command: [nats-server, --config, nats.conf]
    volumes: ["nats:/data"]
    restart: unless-stopped
    depends_on:
      init: {condition: service_completed_successfully}

  frontend:
    <<: *kvyard
    command: [kvyard, frontend, --join, /var/lib/kvyard-site/frontend.join]
    environment:
      KVYARD_MODEL_ROOTS: /srv/models
    ports: ["8080:8080"]
    volumes:
      - site:/var/lib/kvyard-site:ro
      - frontend:/var/lib/kvyard
      - /srv/models:/srv/models:ro
    healthcheck:
      test: [CMD, curl, -fsS, --cacert, /var/lib/kvyard-site/ca.pem, "https://localhost:8080/readyz"]
      interval: 5s
      start_period: 2m
    stop_grace_period: 6m # longer than the drain
    restart: unless-stopped
    depends_on:
      nats: {condition: service_started}

  # Writes the worker's join file, the first time. The worker never sees the cluster's secrets.
  enrol:
    <<: *kvyard
    command:
      - sh
      - -ec
      - |
        . /var/lib/kvyard-site/env
        [ -s /var/lib/kvyard/w1.join ] ||
          kvyard node add w1 --replace --advertise worker:7070 --output /var/lib/kvyard/w1.join
    volumes: ["site:/var/lib/kvyard-site:ro", "worker:/var/lib/kvyard"]
    depends_on:
      frontend: {condition: service_healthy}

  worker:
    <<: *kvyard
    command: [kvyard, worker, --join, /var/lib/kvyard/w1.join]
    environment:
      KVYARD_RAM_BUDGET: 4GiB
      KVYARD_SHARED_ROOTS: /srv/models
    volumes: ["worker:/var/lib/kvyard", "/srv/models:/srv/models:ro"]
    # With no GPU, remove this key. On a Jetson, replace it with these two, since the GPU belongs to
    # the host's group `render`, whose number `getent group render` prints:
    #   runtime: nvidia
    #   group_add: ["104"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      test: [CMD, test, -e, /var/lib/kvyard/ready]
      interval: 5s
      start_period: 10m
    stop_grace_period: 7m # longer than the drain and a model's --stop command
    restart: unless-stopped
    depends_on:
      enrol: {condition: service_completed_successfully}

volumes:
  site:
  nats:
  frontend:
  worker:
