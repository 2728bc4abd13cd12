# What the replicas of muster.nomad.hcl may do in Nomad: read every namespace's services and allocations, and the nodes.
namespace "*" {
  capabilities = ["read-job"]
}

node {
  policy = "read"
}
