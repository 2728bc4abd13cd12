# A container with a sidecar that runs in the image that its node's meta names.
# Build muster:local from the Dockerfile, and see what "muster check --nomad ADDR" says of each node.

job "cart" {
  group "cart" {
    network {
      mode = "bridge"
      port "sidecar" {}
    }

    service {
      name     = "cart"
      provider = "nomad"
      port     = 80
      tags = [
        "muster.host=cart.test",
        "muster.allow=edge",
        "muster.sidecar.port=sidecar",
        "muster.upstream.shop=9191",
      ]
    }

    task "app" {
      driver = "docker"

      config {
        image = "docker.io/library/nginx:stable-alpine"
      }

      # The CA of the server's --tls-cert, from: nomad var put nomad/jobs xds_ca=@ca.pem
      template {
        destination = "${NOMAD_ALLOC_DIR}/xds-ca.pem"
        data        = "{{ with nomadVar \"nomad/jobs\" }}{{ .xds_ca }}{{ end }}"
      }
    }

    # From: muster bootstrap --format nomad --xds-addr '${attr.unique.network.ip-address}:18000' --xds-ca '${NOMAD_ALLOC_DIR}/xds-ca.pem' --xds-server-name muster.internal

    # Callers stop sending before any task is told to stop. Leave this out if the group has its own.
    shutdown_delay = "5s"

    task "muster-copy-sidecar" {
      driver = "docker"

      lifecycle {
        hook = "prestart"
      }

      config {
        image = "muster:local"
        args  = ["copy", "${NOMAD_ALLOC_DIR}/muster-sidecar"]
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }

    task "muster-sidecar" {
      driver = "docker"

      # This is --drain-time and time to exit. The client's max_kill_timeout, 30s by default, caps it.
      kill_timeout = "25s"

      # Prestart tasks all start at once, and this one needs the copy.
      lifecycle {
        hook    = "poststart"
        sidecar = true
      }

      # This proves the proxy to a server with --auth nomad. Muster sends each renewal.
      identity {
        name        = "muster"
        aud         = ["muster"]
        ttl         = "1h"
        file        = true
        change_mode = "noop"
      }

      # A key that the node lacks would fail the task in config. From here it reads as unset.
      env {
        NODE_PROXY_IMAGE       = "${meta.connect.sidecar_image}"
        NODE_PROXY_CONCURRENCY = "${meta.connect.proxy_concurrency}"
        NODE_PROXY_LOG_LEVEL   = "${meta.connect.log_level}"
      }

      config {
        image      = "${meta.connect.sidecar_image}"
        entrypoint = ["${NOMAD_ALLOC_DIR}/muster-sidecar"]
        args = [
          "run",
          "--xds-addr=${attr.unique.network.ip-address}:18000",
          "--drain-time=20s",
          "--xds-server-name=muster.internal",
          "--xds-ca=${NOMAD_ALLOC_DIR}/xds-ca.pem",
          "--node=${node.unique.name}",
          "--meta=connect.sidecar_image=${NODE_PROXY_IMAGE}",
          "--meta=connect.proxy_concurrency=${NODE_PROXY_CONCURRENCY}",
          "--meta=connect.log_level=${NODE_PROXY_LOG_LEVEL}",
        ]
      }

      resources {
        cpu    = 250
        memory = 256
      }
    }
  }
}
