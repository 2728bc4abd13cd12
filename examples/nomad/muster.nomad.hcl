# Replicas of the server, with TLS. Proxies find them as the service muster-xds: see docs/reference/replicas.md.
#
#   muster ca init --ca-dir ca
#   nomad var put nomad/jobs/muster tls_cert=@xds.pem tls_key=@xds.key admin_token=@admin.token \
#     ca_roots=@ca/roots.pem ca_signer=@ca/signer.pem ca_key=@ca/signer.key
#
# With ACLs on, give the job the Nomad policy of docs/reference/security.md:
#
#   nomad acl policy apply -namespace default -job muster muster policy.hcl

variable "replicas" {
  default = 3
}

variable "nomad_addr" {
  default = "http://127.0.0.1:4646"
}

job "muster" {
  group "muster" {
    count = var.replicas

    spread {
      attribute = "${node.unique.id}"
    }

    update {
      max_parallel = 1
      auto_revert  = true
    }

    # The saved state then outlives an update.
    ephemeral_disk {
      sticky = true
    }

    network {
      port "xds" {}
      port "admin" {}
    }

    # Muster sends no proxy to its own ports, and without the tag would report each as a problem.
    service {
      name     = "muster-xds"
      provider = "nomad"
      port     = "xds"
      tags     = ["muster.enable=false"]

      check {
        type     = "http"
        port     = "admin"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    service {
      name     = "muster-admin"
      provider = "nomad"
      port     = "admin"
      tags     = ["muster.enable=false"]
    }

    task "serve" {
      driver = "raw_exec"

      # Above --shutdown-time, so that proxies move one by one.
      kill_timeout = "15s"

      # Muster reads Nomad with the task's own identity.
      identity {
        file = true
      }

      config {
        command = "/usr/local/bin/muster"
        args = [
          "serve",
          "--config=${NOMAD_TASK_DIR}/muster.yaml",
          "--nomad=${var.nomad_addr}",
          "--nomad-token-file=${NOMAD_SECRETS_DIR}/nomad_token",
          "--xds-addr=${NOMAD_ADDR_xds}",
          "--tls-cert=${NOMAD_SECRETS_DIR}/xds.pem",
          "--tls-key=${NOMAD_SECRETS_DIR}/xds.key",
          "--auth=nomad",
          "--admin-addr=${NOMAD_ADDR_admin}",
          "--admin-token-file=${NOMAD_SECRETS_DIR}/admin.token",
          "--ca-dir=${NOMAD_SECRETS_DIR}/ca",
          "--state-dir=${NOMAD_ALLOC_DIR}/data",
        ]
      }

      template {
        destination = "local/muster.yaml"
        data        = <<-EOF
          gateways:
            - name: edge
              default: true
              listeners:
                - {name: web, address: ":8080"}
              credentials:
                nomad_jobs: [default/gateway]
        EOF
      }

      dynamic "template" {
        for_each = {
          tls_cert    = "xds.pem"
          tls_key     = "xds.key"
          admin_token = "admin.token"
          ca_roots    = "ca/roots.pem"
          ca_signer   = "ca/signer.pem"
          ca_key      = "ca/signer.key"
        }

        content {
          destination = "secrets/${template.value}"
          data        = "{{ with nomadVar \"nomad/jobs/muster\" }}{{ .${template.key} }}{{ end }}"
          perms       = "600"
          # Muster follows these files, and the default would restart every replica at once.
          change_mode = "noop"
        }
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
