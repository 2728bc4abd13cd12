// Package admin is the HTTP API of a running server, and its client.
package admin

import (
	"context"
	"errors"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/xds"
)

const (
	statusPath    = "/api/v1/status"
	endpointsPath = "/api/v1/endpoints"
	renderPath    = "/api/v1/render"
)

// ErrNotReady means that the server has no catalog to serve yet.
var ErrNotReady = errors.New("the sources have not been read yet; muster status says why")

// Inspector answers questions about a catalog: one that is held here, or one on a server.
type Inspector interface {
	Status(ctx context.Context) (Status, error)
	// Endpoints lists the instances of one service, or with "" of all.
	Endpoints(ctx context.Context, service string) ([]Endpoint, error)
	Digests(ctx context.Context) ([]Digest, error)
	Render(ctx context.Context, proxy catalog.ProxyIdentity) (*render.Document, error)
	Routes(ctx context.Context) ([]explain.Route, error)
	Explain(ctx context.Context, question explain.Question) (*explain.Answer, error)
}

// Status is the state of a server.
type Status struct {
	Sources  []watch.SourceStatus `json:"sources"`
	Proxies  []Proxy              `json:"proxies"`
	Problems []catalog.Problem    `json:"problems"`
}

// Proxy is one connected proxy.
type Proxy struct {
	xds.ProxyStatus
	NeedsRestart bool     `json:"needs_restart"`
	Restart      *Restart `json:"restart,omitempty"`
	// Replica is set only in a [MergedStatus].
	Replica string `json:"replica,omitempty"`
}

// Restart is what a restart would change, and how to make one.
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
	// The sidecar's pair is dialled in place of the instance's, where there is one.
	SidecarAddress string `json:"sidecar_address,omitempty"`
	SidecarPort    uint16 `json:"sidecar_port,omitempty"`
	// Envoy's own check goes to this pair. Muster does not learn its verdict.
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

type failure struct {
	Error string `json:"error"`
}
