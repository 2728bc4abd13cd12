# Containers on an overlay or macvlan network, with no mapped port. Gateways dial each container's
# own IP, and Envoy checks it there, so neither Nomad nor Consul has to reach that network.
# A host cannot reach its own macvlan containers: put the gateways on that network too.

variable "docker_network" {
  description = "A network that exists on every node."
  default     = "apps"
}

job "shop" {
  group "shop" {
    count = 2

    task "app" {
      driver = "docker"

      config {
        image        = "docker.io/library/nginx:stable-alpine"
        network_mode = var.docker_network
      }

      service {
        name         = "shop"
        provider     = "nomad"
        address_mode = "driver"
        port         = 80
        tags = [
          "muster.host=shop.test",
          "muster.check.path=/",
          "muster.check.address_mode=driver",
          "muster.check.port=80",
          "muster.check.interval=5s",
        ]
      }
    }
  }
}
