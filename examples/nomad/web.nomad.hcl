# A service that calls api.nomad.hcl through its sidecar. With gateway.nomad.hcl running too:
#
#   curl -H 'Host: web.test' 127.0.0.1:8080

variable "network" {
  description = "host or bridge. In bridge mode, change --xds-addr below to an address that the allocation can reach, and add --xds-ca."
  default     = "host"
}

job "web" {
  group "web" {
    network {
      mode = var.network
      port "http" {}
      port "sidecar" {}
      port "api" {}
    }

    service {
      name         = "web"
      provider     = "nomad"
      port         = "http"
      address_mode = var.network == "bridge" ? "alloc" : "host"
      tags = [
        "muster.host=web.test",
        "muster.allow=edge",
        "muster.sidecar.port=sidecar",
        "muster.sidecar.app_address=127.0.0.1",
        "muster.upstream.api=${NOMAD_PORT_api}",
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
          from http.client import HTTPConnection
          from wsgiref.simple_server import make_server

          def app(request, respond):
              api = HTTPConnection("127.0.0.1", int(os.environ["NOMAD_PORT_api"]))
              api.request("GET", "/")
              answer = api.getresponse()
              respond(f"{answer.status} {answer.reason}", [("Content-Type", "text/plain")])
              return [b"web called ", answer.read()]

          make_server("127.0.0.1", int(os.environ["NOMAD_PORT_http"]), app).serve_forever()
        EOF
      }
    }

    # From: muster bootstrap --format nomad --nomad-driver raw_exec

    # Callers stop sending before any task is told to stop. Leave this out if the group has its own.
    shutdown_delay = "5s"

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
