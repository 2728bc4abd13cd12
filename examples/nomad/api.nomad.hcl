# A service that only web may call. "muster inject" adds its sidecar: see docs/guides/production.md.

job "api" {
  group "api" {
    network {
      mode = "bridge"
      port "sidecar" {}
    }

    service {
      name     = "api"
      provider = "nomad"
      port     = 8080
      tags = [
        "muster.protocol=http",
        "muster.sidecar.port=sidecar",
        "muster.allow=web",
      ]
    }

    # It listens on the allocation's loopback, so every call comes through the sidecar.
    task "app" {
      driver = "docker"

      config {
        image = "docker.io/library/busybox:1.37"
        args  = ["httpd", "-f", "-p", "127.0.0.1:8080", "-h", "${NOMAD_TASK_DIR}"]
        init  = true
      }

      template {
        destination = "local/index.html"
        data        = "api\n"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
