# A service behind an inbound sidecar, with no container engine and no Consul.
# The node needs python3, envoy and /usr/local/bin/muster. Start the server with:
#
#   muster ca init --ca-dir ca
#   muster serve --config muster.yaml

variable "network" {
  description = "host or bridge. In bridge mode, change --xds-addr below to an address that the allocation can reach, and add --xds-ca."
  default     = "host"
}

job "api" {
  group "api" {
    network {
      mode = var.network
      port "http" {}
      port "sidecar" {}
      port "ready" {}
    }

    service {
      name         = "api"
      provider     = "nomad"
      port         = "http"
      address_mode = var.network == "bridge" ? "alloc" : "host"
      tags = [
        "muster.protocol=http",
        "muster.allow=web",
        "muster.sidecar.port=sidecar",
        "muster.sidecar.app_address=127.0.0.1",
      ]
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["${NOMAD_TASK_DIR}/app.py"]
      }

      template {
        destination = "local/app.py"
        data        = <<-EOF
          import os
          from wsgiref.simple_server import make_server

          def app(request, respond):
              respond("200 OK", [("Content-Type", "text/plain")])
              return [f"api {os.environ['NOMAD_ALLOC_ID']}\n".encode()]

          make_server("127.0.0.1", int(os.environ["NOMAD_PORT_http"]), app).serve_forever()
        EOF
      }
    }

    # From: muster bootstrap --format nomad --nomad-driver raw_exec --nomad-ready-port ready

    # Callers stop sending before any task is told to stop. Leave this out if the group has its own.
    shutdown_delay = "5s"

    # A deployment waits until Envoy has its configuration. Use the provider of the group's other services.
    # The group's network block needs: port "ready" {}
    service {
      name     = "muster-ready"
      provider = "nomad"
      port     = "ready"
      tags     = ["muster.enable=false"]

      check {
        type     = "http"
        path     = "/ready"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "muster-copy-sidecar" {
      driver = "raw_exec"

      lifecycle {
        hook = "prestart"
      }

      config {
        command = "/usr/local/bin/muster"
        args    = ["copy", "${NOMAD_ALLOC_DIR}/muster-sidecar"]
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }

    task "muster-sidecar" {
      driver = "raw_exec"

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
        NODE_PROXY_CONCURRENCY = "${meta.connect.proxy_concurrency}"
        NODE_PROXY_LOG_LEVEL   = "${meta.connect.log_level}"
      }

      config {
        command = "${NOMAD_ALLOC_DIR}/muster-sidecar"
        args = [
          "run",
          "--xds-addr=127.0.0.1:18000",
          "--drain-time=20s",
          "--envoy=envoy",
          "--ready-addr=0.0.0.0:${NOMAD_PORT_ready}",
          "--node=${node.unique.name}",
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
