variable "network" {
  default = "host"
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
  }
}
