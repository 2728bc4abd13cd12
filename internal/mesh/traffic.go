package mesh

// Traffic is what Consul's configuration entries say of where requests go.
type Traffic struct{}
