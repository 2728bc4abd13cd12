// Package capacity finds how many file descriptors and how much memory an Envoy has, and divides
// them into the limits of the whole proxy and of one service.
package capacity

import (
	"math/bits"
)

// Capacity is what one Envoy may use. A field is 0 where it is not known.
type Capacity struct {
	Descriptors uint64
	// Memory is in bytes.
	Memory uint64
}

const (
	// DefaultRequests is [Capacity.Requests] for an Envoy of which nothing is known.
	DefaultRequests = 1 << 15
	// MinRequests keeps a service usable on however small a proxy.
	MinRequests = 16
	maxRequests = 1 << 20
	// defaultConnections is the limit that Envoy's documentation suggests.
	defaultConnections = 50_000
	// memoryPerRequest is about three times what an open HTTP/1 request costs, with its two connections.
	memoryPerRequest = 128 << 10
)

// Requests is how many requests one service may have open, which takes a third of the descriptors
// or of the memory. It is rounded down to three significant bits, so that proxies of about the
// same size are sent the same clusters.
func (c Capacity) Requests() uint32 {
	requests := uint64(DefaultRequests)
	if c.Descriptors > 0 {
		requests = uint64(c.Connections()) / 3
	}
	if c.Memory > 0 {
		requests = min(requests, c.Memory/memoryPerRequest)
	}
	limit := uint32(min(max(requests, MinRequests), maxRequests))
	dropped := bits.Len32(limit) - 3
	return limit >> dropped << dropped
}

// Connections is how many connections Envoy may accept. Each may need a second one upstream, and
// some descriptors are set aside for listeners, health checks, xDS, readiness and the admin interface.
func (c Capacity) Connections() uint32 {
	if c.Descriptors == 0 {
		return defaultConnections
	}
	reserved := min(128+c.Descriptors/16, c.Descriptors/2)
	return uint32(min(max((c.Descriptors-reserved)/2, 1), 1<<30))
}

// Heap is how large Envoy's heap may grow, or 0 if the memory is not known. The rest is for its
// code, the kernel's socket buffers and muster run.
func (c Capacity) Heap() uint64 {
	return c.Memory - min(32<<20+c.Memory/8, c.Memory/2)
}
