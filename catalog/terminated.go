package catalog

// Terminated is what Consul's entries say of a service that the mesh reaches through terminating gateways.
type Terminated struct {
	// Links are sorted by gateway.
	Links    []Link
	Protocol Protocol
	// Subsets are all that its resolver defines, sorted.
	Subsets []string
	// Destination says that the service is not registered, and is the addresses of a Destination entry. Each is an instance,
	// in a subset of its own.
	Destination bool
	// Refusal, unless it is empty, denies every caller. It names what may be an access rule and cannot be applied.
	Refusal string
}

// Link is how one terminating gateway reaches a service.
type Link struct {
	Gateway string
	// Wildcard says that the gateway's entry does not name the service.
	Wildcard bool
	TLS      LinkTLS
	// KeepsHost passes the Host header on as it came, even to an instance that has a host name.
	KeepsHost bool
}

// LinkTLS is the TLS that a terminating gateway speaks to a service. There is none without CAFile. The files are on the gateway's host.
type LinkTLS struct {
	CAFile, CertFile, KeyFile string
	// SNI is the name that the gateway asks for, and that the certificate must have.
	SNI string
}
