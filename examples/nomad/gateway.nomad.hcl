# One member of the fleet "edge" on every node, with no container engine.
# Its listeners are in muster.yaml, which also lets this job join.

job "gateway" {
  type = "system"

  group "edge" {
    # From: muster bootstrap --format nomad --nomad-driver raw_exec --gateway edge

    # Callers stop sending before any task is told to stop. Leave this out if the group has its own.
    shutdown_delay = "5s"

    task "muster-copy-gateway-edge" {
      driver = "raw_exec"

      lifecycle {
        hook = "prestart"
      }

      config {
        command = "/usr/local/bin/muster"
        args    = ["copy", "${NOMAD_ALLOC_DIR}/muster-gateway-edge"]
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }

    task "muster-gateway-edge" {
      driver = "raw_exec"

      # This is --drain-time and time to exit. The client's max_kill_timeout, 30s by default, caps it.
      kill_timeout = "25s"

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
        command = "${NOMAD_ALLOC_DIR}/muster-gateway-edge"
        args = [
          "run",
          "--xds-addr=127.0.0.1:18000",
          "--gateway=edge",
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
