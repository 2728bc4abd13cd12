package routing

import (
	"time"

	"github.com/muster/muster/catalog"
)

// Upstream is how a pool is spoken to. The zero value is Muster's defaults. It is comparable.
type Upstream struct {
	// Protocol overrides the service's own.
	Protocol catalog.Protocol
	TLS      UpstreamTLS
	// HostIsAddress sets the Host header to the instance's address.
	HostIsAddress bool
	// ProxyProtocol is the version of the PROXY protocol that is spoken to instances: 0, 1 or 2.
	ProxyProtocol  uint8
	Balance        Balance
	ConnectTimeout time.Duration
	Limits         catalog.Limits
	Ejection       Ejection
	// Check replaces the service's own.
	Check Check
}

// UpstreamTLS is TLS towards instances. Their certificates are verified unless SkipVerify is set.
type UpstreamTLS struct {
	Enabled, SkipVerify bool
	// ServerName defaults to the request's host, and for TCP to the name of the service or backend.
	ServerName string
}

// Balance is how an instance is chosen.
type Balance uint8

// The methods.
const (
	RoundRobin Balance = iota
	LeastRequest
	Random
	// ByClientIP keeps a client on one instance for as long as the pool stays the same.
	ByClientIP
	// RingHash and Maglev go by the route's [HashOn] steps, and without any at random.
	RingHash
	Maglev
)

// Ejection sets an instance aside for a while when it fails. The zero value is never. Its yaml tags are the keys under eject.
type Ejection struct {
	// Consecutive is how many failures in a row it takes, and Percent what share of its requests.
	Consecutive uint32 `yaml:"consecutive"`
	Percent     uint32 `yaml:"percent"`
	// NetworkOnly does not count 5xx answers as failures.
	NetworkOnly bool `yaml:"network_only"`
	// For defaults to 30 s.
	For time.Duration `yaml:"for"`
}

// CheckType is how Envoy checks an instance.
type CheckType string

// The types of check.
const (
	HTTPCheck CheckType = "http"
	TCPCheck  CheckType = "tcp"
	GRPCCheck CheckType = "grpc"
)

// Check is the part of a health check that a pool's instances share. The zero value is none.
type Check struct {
	Type              CheckType
	Path              string
	Interval, Timeout time.Duration
	// Elsewhere says that it is not made on the pair that carries traffic, so that the service's
	// protocol says nothing of what is spoken there.
	Elsewhere bool
	// TLS says whether the check itself is encrypted.
	TLS CheckTLS

	// The rest is for HTTP. Host defaults to the address, and Method to GET.
	Host, Method string
	// Headers are "Name: value" lines, so that the check stays comparable.
	Headers string
	// Status is the one that passes. Without it any 2xx does, and with AcceptRedirects any 3xx.
	Status          uint16
	AcceptRedirects bool
}

// CheckTLS is whether a check is encrypted.
type CheckTLS uint8

// The choices.
const (
	CheckLikeTraffic CheckTLS = iota
	CheckInPlainText
	CheckOverTLS
)
