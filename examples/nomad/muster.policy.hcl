# What the replicas of muster.nomad.hcl may do in Nomad: read every namespace's services and allocations, and the nodes.
namespace "*" {
  capabilities = ["read-job"]
}

# In their own namespace they also keep what they share, such as certificates from ACME.
namespace "default" {
  capabilities = ["read-job"]

  variables {
    path "muster/*" {
      capabilities = ["read", "list", "write", "destroy"]
    }
  }
}

node {
  policy = "read"
}
