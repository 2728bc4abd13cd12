// Package admin is the HTTP API of a running server, and its client.
package admin

import (
	"context"
	"errors"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds"
)

const (
	statusPath    = "/api/v1/status"
	endpointsPath = "/api/v1/endpoints"
	renderPath    = "/api/v1/render"
	digestsPath   = "/api/v1/digests"
	routesPath    = "/api/v1/routes"
	explainPath   = "/api/v1/explain"
	releasePath   = "/api/v1/release"
)

// ErrNotReady means that the server has no catalog to serve yet.
var ErrNotReady = errors.New("the sources have not been read yet; muster status says why")

// Inspector answers questions about a catalog, which is either in this process or on a server.
type Inspector interface {
	Status(ctx context.Context) (Status, error)
	// Endpoints lists the instances of one service, or with "" of all.
	Endpoints(ctx context.Context, service string) ([]Endpoint, error)
	// Digests returns one for each service.
	Digests(ctx context.Context) ([]Digest, error)
	Render(ctx context.Context, proxy catalog.ProxyIdentity) (*render.Document, error)
	// Routes lists every route of every fleet.
	Routes(ctx context.Context) ([]explain.Route, error)
	// RoutesFor lists the routes that a request for a host would try, in order.
	RoutesFor(ctx context.Context, host string) ([]explain.Route, error)
	Explain(ctx context.Context, question explain.Question) (*explain.Answer, error)
	Traffic(ctx context.Context, query traffic.Query) (Traffic, error)
	// Unconnected lists the registered sidecars that are not connected to this server.
	Unconnected(ctx context.Context) ([]monitor.Unconnected, error)
}

// Status is the state of a server.
type Status struct {
	Sources  []watch.SourceStatus `json:"sources"`
	Proxies  []Proxy              `json:"proxies"`
	Problems []catalog.Problem    `json:"problems"`
	// Certificates are those of ACME.
	Certificates []explain.Certificate `json:"certificates,omitempty"`
	// Overrides are the drains and the freeze that are in force, and Waiting the changes that the freeze holds back.
	Overrides []Override         `json:"overrides,omitempty"`
	Waiting   []override.Waiting `json:"waiting,omitempty"`
}

// Proxy is one connected proxy.
type Proxy struct {
	xds.ProxyStatus
	NeedsRestart bool     `json:"needs_restart"`
	Restart      *Restart `json:"restart,omitempty"`
	// Replica is set only in a [MergedStatus].
	Replica string `json:"replica,omitempty"`
}

// Restart says what restarting a proxy would change, and how to do it.
type Restart struct {
	Changes []bootstrap.Change `json:"changes"`
	How     string             `json:"how"`
}

// Endpoint is one instance, and whether and why it gets traffic.
type Endpoint struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	Node      string `json:"node"`
	Source    string `json:"source"`
	Address   string `json:"address"`
	Port      uint16 `json:"port"`
	// SidecarAddress and SidecarPort, if set, are dialled in place of the instance's own.
	SidecarAddress string `json:"sidecar_address,omitempty"`
	SidecarPort    uint16 `json:"sidecar_port,omitempty"`
	// CheckAddress and CheckPort are where Envoy's own health check goes.
	CheckAddress   string `json:"check_address,omitempty"`
	CheckPort      uint16 `json:"check_port,omitempty"`
	CheckedByEnvoy bool   `json:"checked_by_envoy"`
	// Pool is "canary" for a canary with tags of its own.
	Pool    string         `json:"pool,omitempty"`
	Health  catalog.Health `json:"health"`
	Serving bool           `json:"serving"`
	// Standby says that proxies have the instance, and use it only if the preferred ones fail.
	Standby bool   `json:"standby,omitempty"`
	Weight  uint32 `json:"weight"`
	Reason  string `json:"reason"`
	// Drain is the one that names the instance, if any does.
	Drain *Override `json:"drain,omitempty"`
	Zone  string    `json:"zone,omitempty"`
	// Traffic is null unless a proxy reports on the instance. Envoy is what proxies think of it.
	Traffic *explain.Traffic `json:"traffic"`
	Envoy   explain.Verdict  `json:"envoy"`
	// Backends are the pools that another tool's tags put the instance in.
	Backends []Membership `json:"backends,omitempty"`
}

// Membership is the verdict on an instance as a member of a backend, which may dial another port.
type Membership struct {
	Gateway string `json:"gateway"`
	Backend string `json:"backend"`
	Address string `json:"address"`
	Port    uint16 `json:"port"`
	Serving bool   `json:"serving"`
	Reason  string `json:"reason"`
}

// Digest is a hash of what a server has concluded of one service, by which replicas are compared.
type Digest struct {
	Service string `json:"service"`
	Source  string `json:"source"`
	Digest  string `json:"digest"`
	// Own says that the server is itself an instance of the service, and so sees it as no other replica does.
	Own bool `json:"own,omitempty"`
}

// Released is the answer to a release. It has a line for people on each removal that had been held.
type Released struct {
	Released []string `json:"released"`
}

// errorBody is the body of every answer that is not a success.
type errorBody struct {
	Error string `json:"error"`
}
