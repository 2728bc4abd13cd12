// Package resource is the encoded form of what proxies are sent. Everything in it is immutable.
package resource

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/envoyconf"
)

// Type is a kind of xDS resource.
type Type uint8

// The types. A proxy needs the first four in this order.
const (
	Cluster Type = iota
	Endpoints
	Listener
	RouteTable
	Secret
	// Extension is the configuration of one filter.
	Extension
	// TypeCount is the number of types.
	TypeCount
)

var types = [TypeCount]struct{ name, url string }{
	Cluster:    {"clusters", "type.googleapis.com/envoy.config.cluster.v3.Cluster"},
	Endpoints:  {"endpoints", "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"},
	Listener:   {"listeners", "type.googleapis.com/envoy.config.listener.v3.Listener"},
	RouteTable: {"routes", "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"},
	Secret:     {"secrets", "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"},
	Extension:  {"extensions", "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"},
}

// TypeOf finds a type by its URL.
func TypeOf[Text string | []byte](url Text) (Type, bool) {
	for t := range TypeCount {
		if types[t].url == string(url) {
			return t, true
		}
	}
	return 0, false
}

// URL is the type's name on the wire.
func (t Type) URL() string { return types[t].url }

func (t Type) String() string { return types[t].name }

// IsRoot reports whether a proxy may ask for all resources of the type without naming them. In
// State of the World, a response of such a type is the complete set.
func (t Type) IsRoot() bool { return t == Cluster || t == Listener }

// Resource is one validated, encoded message.
type Resource struct {
	Name string
	// Hash is of the bytes alone, so every replica and every restart agrees on it.
	Hash    uint64
	Version string
	// CommonHash is the same for proxies of every size: a cluster's leaves out its circuit breakers.
	CommonHash uint64
	// Body is nil for a form of which only the version is known.
	Body []byte
	// HasKey marks a secret with a private key.
	HasKey bool
	// ByPlace is set on an assignment that prefers local endpoints. See [Resource.At].
	ByPlace *ByPlace
	Needs
}

// Needs names the resources without which another cannot carry traffic.
type Needs struct {
	Clusters   []string
	RouteTable string
	// ChainTables are the route tables of a listener whose filter chains each have their own.
	ChainTables []string
	// Endpoints is set on a cluster that waits for an assignment of its own name.
	Endpoints bool
	// Servers says that a cluster lists its instances itself, and still warms: for DNS, its secrets or its first checks.
	Servers bool
	// FirstCheck is the longest that a cluster then also waits for a round of health checks.
	FirstCheck time.Duration
	// Secrets are those that a cluster waits for.
	Secrets []string
	// BindsOnce is set on a listener that needs a port of which nobody has said that it is the
	// proxy's. An Envoy that finds the port in use is not sent the listener again.
	BindsOnce bool
	// ReadsFiles is set on a filter's configuration that Envoy rejects if its host lacks a file.
	ReadsFiles bool
}

// Encode validates and encodes a message.
func Encode(name string, message envoyconf.Message, needs Needs) (*Resource, error) {
	body, err := envoyconf.Pack(message)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return Of(name, body.GetValue(), needs), nil
}

// EncodeCluster is [Encode] for a cluster, and also sets CommonHash. It changes the cluster, which the caller must not
// use again.
func EncodeCluster(cluster *clusterv3.Cluster, needs Needs) (*Resource, error) {
	sized, err := Encode(cluster.GetName(), cluster, needs)
	if err != nil {
		return nil, err
	}
	cluster.CircuitBreakers = nil
	common, err := proto.MarshalOptions{Deterministic: true}.Marshal(cluster)
	sized.CommonHash = hashOf(common)
	return sized, err
}

func hashOf(body []byte) uint64 {
	digest := sha256.Sum256(body)
	return binary.BigEndian.Uint64(digest[:])
}

// Of returns the resource for a message that has already been validated and encoded.
func Of(name string, body []byte, needs Needs) *Resource {
	hash := hashOf(body)
	return &Resource{Name: name, Hash: hash, CommonHash: hash, Version: Version(hash), Body: body, Needs: needs}
}

// Version is the text of a hash.
func Version(hash uint64) string {
	return string(hex.AppendEncode(make([]byte, 0, 16), binary.BigEndian.AppendUint64(make([]byte, 0, 8), hash)))
}

// Same reports whether two resources have the same content. Either may be nil.
func Same(a, b *Resource) bool {
	return a == b || a != nil && b != nil && a.Version == b.Version
}

// Set is resources of one type, sorted by name.
type Set []*Resource

// NewSet sorts resources in place and drops repeats.
func NewSet(resources []*Resource) Set {
	slices.SortFunc(resources, func(a, b *Resource) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(resources)
}

// Find returns the resource of that name, or nil.
func (s Set) Find(name string) *Resource {
	i, found := slices.BinarySearchFunc(s, name, func(r *Resource, name string) int { return strings.Compare(r.Name, name) })
	if !found {
		return nil
	}
	return s[i]
}

// Hash returns the hash of the whole set. It is a sum, so that a stream can update it one resource at a time.
func (s Set) Hash() (sum uint64) {
	for _, r := range s {
		sum += r.Hash
	}
	return sum
}

// CommonHash is the sum of its resources' common hashes.
func (s Set) CommonHash() (sum uint64) {
	for _, r := range s {
		sum += r.CommonHash
	}
	return sum
}
