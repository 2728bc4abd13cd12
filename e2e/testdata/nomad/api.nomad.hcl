variable "network" {
  default = "host"
}

job "api" {
  group "api" {
    network {
      mode = var.network
      port "http" {}
      port "sidecar" {}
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
  }
}
