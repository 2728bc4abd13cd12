# Replicas of the server, and the gateway fleet "edge". docs/guides/production.md has the commands that run it.
# Keep the names of the namespace, of the job, of the group "server" and of its task: they decide who can read the keys.

variable "image" {
  description = "Muster's image."
  default     = "muster:local"
}

variable "replicas" {
  description = "The number of servers."
  default     = 2
}

variable "gateways" {
  description = "The number of gateways. Each needs a node of its own."
  default     = 2
}

variable "gateway_node_class" {
  description = "The class of the nodes that may run gateways. The default is any."
  default     = ""
}

variable "http_port" {
  description = "The gateways' port that redirects to HTTPS."
  default     = 80
}

variable "https_port" {
  description = "The gateways' port for HTTPS."
  default     = 443
}

variable "ready_port" {
  description = "The gateways' port on which GET /ready says whether to send them traffic."
  default     = 7001
}

variable "xds_port" {
  description = "A fixed port for xDS, for proxies that cannot look the service muster-xds up. Each replica then needs a node of its own."
  default     = 0
}

variable "dialects" {
  description = "Other tools whose tags the gateways read, such as [\"traefik\"]."
  type        = list(string)
  default     = []
}

variable "acme_domains" {
  description = "With any, the gateways get certificates by ACME for the hosts in these domains, in place of the published one."
  type        = list(string)
  default     = []
}

variable "acme_directory" {
  description = "The URL of the ACME CA. The default is Let's Encrypt."
  default     = ""
}

variable "acme_ca" {
  description = "The root of that URL's certificate, as PEM, if it is not a public one."
  default     = ""
}

variable "trust_domain" {
  description = "The mesh's trust domain. Only a CA of your own, whose certificates name none, needs it."
  default     = ""
}

job "muster" {
  namespace = "default"

  update {
    max_parallel     = 1
    min_healthy_time = "5s"
    auto_revert      = true
  }

  group "server" {
    count = var.replicas

    spread {
      attribute = "${node.unique.id}"
    }

    # The saved state then outlives an update.
    ephemeral_disk {
      sticky = true
    }

    network {
      port "xds" {
        static = var.xds_port
      }
      port "admin" {}
    }

    # Proxies find the replicas by this service, and admin commands by the next.
    service {
      name     = "muster-xds"
      provider = "nomad"
      port     = "xds"

      check {
        type     = "http"
        port     = "admin"
        path     = "/readyz"
        interval = "2s"
        timeout  = "2s"
      }
    }

    service {
      name     = "muster-admin"
      provider = "nomad"
      port     = "admin"
    }

    task "serve" {
      driver = "docker"

      # This is above --shutdown-time, so that proxies move one by one.
      kill_timeout = "15s"

      # Muster reads Nomad with the task's own identity, to which muster.policy.hcl is attached.
      identity {
        file = true
      }

      env {
        MUSTER_TRUST_DOMAIN = var.trust_domain
      }

      # --fetch-secrets writes the files in /secrets from the variables of "muster ca publish", and follows those.
      config {
        image           = var.image
        network_mode    = "host"
        readonly_rootfs = true
        cap_drop        = ["all"]
        args            = ["serve", "--fetch-secrets", "--config=${NOMAD_TASK_DIR}/muster.yaml"]
      }

      # The task's own socket leads to Nomad's API with no address or client certificate to configure.
      template {
        destination = "local/muster.yaml"
        data        = <<-EOF
          nomad: {address: "unix:///secrets/api.sock", token_file: /secrets/nomad_token}
          xds_addr: "{{ env "NOMAD_ADDR_xds" }}"
          admin_addr: "{{ env "NOMAD_ADDR_admin" }}"
          admin_token_file: /secrets/admin.token
          tls: {cert_file: /secrets/xds.pem, key_file: /secrets/xds.key}
          auth: {methods: [nomad]}
          ca: {dir: /secrets/ca}
          store: nomad
          # With ACME the saved state would have private keys, and others can read an allocation's folder.
          state_dir: ${length(var.acme_domains) > 0 ? "none" : "/alloc/data/muster"}
          gateways:
            - name: edge
              default: true
              dialects: ${jsonencode(var.dialects)}
              credentials: {nomad_jobs: ["{{ env "NOMAD_NAMESPACE" }}/muster"]}
              listeners:
                - {name: web, address: ":${var.http_port}", redirect_to_https: true}
          %{if length(var.acme_domains) == 0}
                - {name: websecure, address: ":${var.https_port}", protocol: https}
              certificates: [{folder: /secrets/https}]
          %{else}
                - {name: websecure, address: ":${var.https_port}", protocol: https, acme: public}
              acme:
                - name: public
                  domains: ${jsonencode(var.acme_domains)}
                  directory: ${jsonencode(var.acme_directory)}
                  ca_file: "${var.acme_ca == "" ? "" : "acme-ca.pem"}"
          %{endif}
        EOF
      }

      dynamic "template" {
        for_each = compact([var.acme_ca])

        content {
          destination = "local/acme-ca.pem"
          data        = template.value
        }
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }

  # "muster inject" adds this group's tasks, and with --nomad-ready-port the check that an update waits for.
  group "edge" {
    count = var.gateways

    meta {
      muster_gateway = "edge"
    }

    dynamic "constraint" {
      for_each = compact([var.gateway_node_class])

      content {
        attribute = "${node.class}"
        value     = constraint.value
      }
    }

    network {
      port "http" {
        static = var.http_port
      }
      port "https" {
        static = var.https_port
      }
      port "ready" {
        static = var.ready_port
      }
    }
  }
}
