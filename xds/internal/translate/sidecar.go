package translate

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// Egress is all that the way to a sidecar's upstreams depends on. Most sidecars of a service have the same.
type Egress struct {
	upstreams *[]merged.Upstream
	leaf      string
	http      httpOptions
}

// httpOptions are what a sidecar asks of all its HTTP listeners.
type httpOptions struct {
	traced              bool
	maxRequestHeadersKB uint32
}

// EgressOf takes the sidecar's upstreams again, by a pointer that stands for them in comparisons.
func EgressOf(sidecar *merged.Sidecar, upstreams *[]merged.Upstream) Egress {
	return Egress{upstreams, leafOf(sidecar), httpOptionsOf(sidecar)}
}

// Plan has no secrets, but says whether [Sidecar] has to add those of the mesh.
func (e Egress) Plan(services Catalog) (_ Plan, inMesh bool) {
	most := len(*e.upstreams)
	plan := Plan{Clusters: make([]Cluster, 0, most), Listeners: make([]Listener, 0, most), Forwards: make([]Forward, 0, most)}
	for _, upstream := range *e.upstreams {
		plan.addOutlet(Outlet{Upstream: upstream, Leaf: e.leaf}, services)
	}
	plan.setHTTPOptions(e.http, services.Authorities.HTTP)
	return plan, slices.ContainsFunc(plan.Clusters, func(cluster Cluster) bool { return cluster.Mesh.Peers != "" })
}

// Sidecar plans what a sidecar has beside its [Egress]. The listeners of both are named after their
// addresses, so that a port that gets a new destination is the same listener to Envoy.
func Sidecar(sidecar *merged.Sidecar, callsMesh bool, authorities Authorities) Plan {
	plan := Plan{InMesh: callsMesh}
	if in := sidecar.Inbound; in != nil {
		listener := Listener{Name: "inbound:" + in.Bind.String(), Role: Inbound, Bind: in.Bind, MaxConnections: in.MaxConnections, ExactBalance: in.ExactBalance}
		if isHTTP(in.Protocol) {
			listener.IdleTimeout = in.IdleTimeout
		}
		if authorities.Plaintext {
			listener.DenyAll = in.Callers.Listed
		} else {
			listener.Mutual, plan.InMesh, plan.Gate = true, true, newGate(sidecar.Identity, in.Callers, isHTTP(in.Protocol))
			listener.TLS, listener.HTTP, listener.ClientCert = authorities.Config.Incoming, authorities.Config.HTTP, clientCertFor(in, authorities.Config.HTTP)
		}
		plan.add(listener, appCluster("~app", in.App, in.Protocol, in.ConnectTimeout), destination{http: isHTTP(in.Protocol), timeout: in.RequestTimeout})
	}
	for _, exposed := range sidecar.Exposed {
		plan.add(
			Listener{Name: "exposed:" + exposed.Bind.String(), Role: Inbound, Bind: exposed.Bind, Private: exposed.Private, Agent: exposed.Agent},
			appCluster("~app~"+strconv.Itoa(int(exposed.Bind.Port())), exposed.App, exposed.Protocol, 0),
			destination{http: true, onlyPath: exposed.Path})
	}
	if plan.InMesh && leafOf(sidecar) != "" {
		plan.Holdings = []Holding{SidecarHolding(sidecar)}
	}
	plan.setHTTPOptions(httpOptionsOf(sidecar), authorities.HTTP)
	return plan
}

func httpOptionsOf(sidecar *merged.Sidecar) httpOptions {
	return httpOptions{sidecar.BootstrapKeys != nil && sidecar.BootstrapKeys.TracingJSON != "", sidecar.MaxRequestHeadersKB}
}

func (p *Plan) setHTTPOptions(options httpOptions, operators routing.HTTPOptions) {
	for i := range p.Listeners {
		if listener := &p.Listeners[i]; listener.TCPCluster == "" {
			listener.Traced, listener.MaxRequestHeadersKB, listener.Options = options.traced, options.maxRequestHeadersKB, operators
		}
	}
}

func leafOf(sidecar *merged.Sidecar) string {
	if sidecar.Identity.Authority == "" {
		return ""
	}
	return leafSecret
}

// peersOf expects a service that is not registered to turn up in Consul, so that its cluster stays as it is.
func peersOf(service catalog.ServiceName, shape Shape) []mesh.Identity {
	if len(shape.Identities) == 0 && !shape.Exists {
		return []mesh.Identity{{Authority: mesh.Consul, Service: service}}
	}
	return shape.Identities
}

// destination is how a listener passes traffic to its one cluster.
type destination struct {
	http     bool
	onlyPath string
	timeout  time.Duration
}

func (p *Plan) add(listener Listener, cluster Cluster, how destination) {
	if how.http {
		forward := Forward{Name: listener.Name, Role: listener.Role, Cluster: cluster.Name, Mesh: cluster.Target.Mesh, OnlyPath: how.onlyPath, Timeout: how.timeout}
		if http1, needed := cluster.forUpgrades(); needed {
			forward.UpgradeCluster, p.Clusters = http1.Name, append(p.Clusters, http1)
		}
		p.Forwards = append(p.Forwards, forward)
	} else {
		listener.TCPCluster = cluster.Name
	}
	p.Listeners = append(p.Listeners, listener)
	p.Clusters = append(p.Clusters, cluster)
}
