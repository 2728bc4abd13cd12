package merged

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// Equal reports whether two services are the same. Either may be nil. Endpoints and sidecars are compared field by
// field, since reflection is too slow for every change of an endpoint.
func (s *Service) Equal(other *Service) bool {
	if s == nil || other == nil {
		return s == other
	}
	a, b := *s, *other
	a.Endpoints, a.Sidecars, b.Endpoints, b.Sidecars = nil, nil, nil, nil
	return slices.EqualFunc(s.Endpoints, other.Endpoints, sameEndpoint) &&
		slices.EqualFunc(s.Sidecars, other.Sidecars, func(x, y Sidecar) bool { return x.Equal(&y) }) && reflect.DeepEqual(a, b)
}

// Equal reports whether two endpoints are the same.
func (e Endpoint) Equal(other *Endpoint) bool { return sameEndpoint(e, *other) }

func sameEndpoint(a, b Endpoint) bool {
	return a.ID == b.ID && a.Node == b.Node && a.Source == b.Source && a.Part == b.Part && a.Standby == b.Standby && a.Unseen == b.Unseen &&
		a.Held == b.Held && a.Unenforceable == b.Unenforceable && a.Own == b.Own && a.StandsIn == b.StandsIn && a.Fault == b.Fault && a.CheckOutput == b.CheckOutput &&
		a.Address == b.Address && a.SidecarAddress == b.SidecarAddress && a.Check == b.Check && a.CheckIP == b.CheckIP &&
		a.Canary == b.Canary && a.Shares == b.Shares && slices.Equal(a.Subsets, b.Subsets) && a.Health == b.Health &&
		slices.Equal(a.Dial, b.Dial) && a.Weight == b.Weight && a.Fraction == b.Fraction && a.Reason == b.Reason &&
		a.Zone == b.Zone && a.Prefer == b.Prefer && a.CanaryPercent == b.CanaryPercent && a.Drained == b.Drained && a.Independent == b.Independent &&
		slices.Equal(a.AddressProblems, b.AddressProblems) && (a.Drain == b.Drain || a.Drain != nil && b.Drain != nil && *a.Drain == *b.Drain)
}

// Equal reports whether two sidecars are the same. Either may be nil.
func (s *Sidecar) Equal(other *Sidecar) bool {
	if s == nil || other == nil {
		return s == other
	}
	return s.SidecarKey == other.SidecarKey && s.Source == other.Source && s.InstanceID == other.InstanceID && s.Allocation == other.Allocation &&
		s.Zone == other.Zone &&
		s.Identity == other.Identity && s.Refusal == other.Refusal && slices.Equal(s.Upstreams, other.Upstreams) && slices.Equal(s.Exposed, other.Exposed) &&
		s.MaxRequestHeadersKB == other.MaxRequestHeadersKB && s.AccessLog == other.AccessLog &&
		reflect.DeepEqual(s.Transparent, other.Transparent) && reflect.DeepEqual(s.Inbound, other.Inbound) &&
		reflect.DeepEqual(s.Gateway, other.Gateway) && reflect.DeepEqual(s.BootstrapKeys, other.BootstrapKeys) &&
		reflect.DeepEqual(s.Observability, other.Observability)
}

// Digest returns a hash that is equal on replicas which have concluded the same of a service. It leaves out what
// follows from a replica's own past, and the wording of reasons and problems.
func (s *Service) Digest() (string, error) {
	content := *s
	content.Seniority, content.Problems = Seniority{}, nil
	content.Endpoints, content.Backends = withoutReasons(s.Endpoints), slices.Clone(s.Backends)
	content.Unproxied = withoutReasons(s.Unproxied)
	for i := range content.Backends {
		content.Backends[i].Endpoints = withoutReasons(content.Backends[i].Endpoints)
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(content); err != nil { //nolint:musttag // Nobody reads it.
		return "", fmt.Errorf("service %s: %w", s.Name, err)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8]), nil
}

func withoutReasons(endpoints []Endpoint) (bare []Endpoint) {
	for _, e := range endpoints {
		e.Reason = ""
		bare = append(bare, e)
	}
	return bare
}
