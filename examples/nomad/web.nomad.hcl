# A service behind the gateways, which calls api.nomad.hcl. "muster inject" adds its sidecar: see docs/guides/production.md.

variable "domain" {
  description = "The gateways serve this job as web.DOMAIN."
  default     = "example.com"
}

job "web" {
  group "web" {
    network {
      mode = "bridge"
      port "sidecar" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = 8080
      tags = [
        "muster.host=web.${var.domain}",
        "muster.sidecar.port=sidecar",
        "muster.allow=edge",
        "muster.upstream.api=9191",
      ]
    }

    task "app" {
      driver = "docker"

      config {
        image = "docker.io/library/busybox:1.37"
        args  = ["httpd", "-f", "-p", "127.0.0.1:8080", "-h", "${NOMAD_TASK_DIR}"]
        init  = true
      }

      template {
        destination = "local/cgi-bin/index.cgi"
        perms       = "755"
        data        = <<-EOF
          #!/bin/sh
          answer=$(wget -q -O - http://127.0.0.1:9191/ 2>&1) || printf 'Status: 502 Bad Gateway\r\n'
          printf 'Content-Type: text/plain\r\n\r\nweb called %s\n' "$answer"
        EOF
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
