package merged

import "time"

// CheckType is how Envoy checks an instance.
type CheckType string

// The types of check.
const (
	HTTPCheck CheckType = "http"
	TCPCheck  CheckType = "tcp"
	GRPCCheck CheckType = "grpc"
)

// Check is the part of a health check that a service's instances share. The zero value is none.
type Check struct {
	Type              CheckType
	Path              string
	Interval, Timeout time.Duration
	// Elsewhere says that it is not made on the pair that carries traffic, so that the service's
	// protocol says nothing of what is spoken there.
	Elsewhere bool
}
