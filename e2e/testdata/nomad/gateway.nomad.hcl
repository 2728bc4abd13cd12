job "gateway" {
  type = "system"

  group "edge" {
    meta {
      muster_gateway = "edge"
    }
  }
}
