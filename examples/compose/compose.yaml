# A gateway for the containers of one Linux host. In this folder:
#
#   DOCKER_GID=$(stat -c %g /var/run/docker.sock) docker compose up -d
#   curl -H 'Host: web.test' 127.0.0.1:8080
#
# Muster and the gateway use the host's network. From there the gateway reaches every bridge, so
# the containers of other projects need only a label too, and Muster listens only on loopback.
name: example

services:
  web:
    image: nginx:alpine
    deploy: {replicas: 2}
    labels:
      - muster.host=web.test
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1/"]
      interval: 2s

  muster:
    image: muster
    build: ../..
    pull_policy: never
    command: [serve, --docker, "unix:///var/run/docker.sock", --gateway, "edge=:${GATEWAY_PORT:-8080}"]
    network_mode: host
    # The group that may use the socket.
    group_add: ["${DOCKER_GID:?set it to the group of the Docker socket}"]
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - state:/var/lib/muster
    restart: unless-stopped

  # Envoy's image has no Muster, so this copies the program to a volume. Mounted here, the volume belongs to Muster's user.
  install:
    image: muster
    pull_policy: never
    command: [copy, /var/lib/muster]
    network_mode: none
    volumes: ["program:/var/lib/muster"]
    depends_on: [muster]

  gateway:
    image: envoyproxy/envoy:distroless-v1.40.0
    entrypoint: [/opt/muster/muster, run, --gateway, edge]
    network_mode: host
    volumes: ["program:/opt/muster:ro"]
    depends_on:
      install: {condition: service_completed_successfully}
    # Time for Envoy to drain.
    stop_grace_period: 1m
    restart: unless-stopped

volumes:
  state:
  program:
