package translate

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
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
	plan := sidecarPlanner{Plan: Plan{Clusters: make([]Cluster, 0, len(*e.upstreams))}, authorities: services.Authorities(), http: e.http}
	for _, upstream := range *e.upstreams {
		plan.addOutlet(Outlet{Upstream: upstream, Leaf: e.leaf}, services)
	}
	return plan.Plan, slices.ContainsFunc(plan.Clusters, func(cluster Cluster) bool { return cluster.Mesh.Peers != "" })
}

// Sidecar plans what a sidecar has beside its [Egress]. The listeners of both are named after their
// addresses, so that a port that gets a new destination is the same listener to Envoy.
func Sidecar(sidecar *merged.Sidecar, callsMesh bool, authorities Authorities) Plan {
	plan := sidecarPlanner{Plan{InMesh: callsMesh}, authorities, httpOptionsOf(sidecar)}
	if in := sidecar.Inbound; in != nil {
		listener := Listener{Name: "inbound:" + in.Bind.String(), Inbound: true, Bind: in.Bind, MaxConnections: in.MaxConnections, ExactBalance: in.ExactBalance}
		if isHTTP(in.Protocol) {
			listener.IdleTimeout = in.IdleTimeout
		}
		if authorities.Plaintext {
			listener.DenyAll = in.Callers.Listed
		} else {
			listener.Mutual, plan.InMesh, plan.InboundSecrets = true, true, true
			plan.Add(resource.Extension, newGate(sidecar.Identity, in.Callers, isHTTP(in.Protocol)))
			if isHTTP(in.Protocol) {
				plan.Add(resource.Extension, TestedHeaders{Destination: sidecar.Identity.Service.Name})
			}
			listener.TLS, listener.HTTP, listener.ClientCert = authorities.Config.Incoming, authorities.Config.HTTP, clientCertFor(in, authorities.Config.HTTP)
		}
		plan.add(listener, appCluster("~app", in.App, in.Protocol, in.ConnectTimeout), destination{http: isHTTP(in.Protocol), timeout: in.RequestTimeout})
	}
	for _, exposed := range sidecar.Exposed {
		plan.add(
			Listener{Name: "exposed:" + exposed.Bind.String(), Inbound: true, Bind: exposed.Bind, Private: exposed.Private, Agent: exposed.Agent},
			appCluster("~app~"+strconv.Itoa(int(exposed.Bind.Port())), exposed.App, exposed.Protocol, 0),
			destination{http: true, onlyPath: exposed.Path})
	}
	if plan.InMesh && leafOf(sidecar) != "" {
		plan.Holdings = []Holding{SidecarHolding(sidecar)}
	}
	return plan.Plan
}

func httpOptionsOf(sidecar *merged.Sidecar) httpOptions {
	return httpOptions{sidecar.BootstrapKeys != nil && sidecar.BootstrapKeys.TracingJSON != "", sidecar.MaxRequestHeadersKB}
}

// sidecarPlanner collects one half of a sidecar's plan.
type sidecarPlanner struct {
	Plan
	authorities Authorities
	http        httpOptions
}

// addListener adds a listener, with the sidecar's HTTP options if it speaks HTTP.
func (p *sidecarPlanner) addListener(l Listener) {
	if l.TCPCluster == "" {
		l.Traced, l.MaxRequestHeadersKB, l.Options = p.http.traced, p.http.maxRequestHeadersKB, p.authorities.HTTP
	}
	p.Add(resource.Listener, l)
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

func (p *sidecarPlanner) add(listener Listener, cluster Cluster, how destination) {
	if how.http {
		forward := Forward{Name: listener.Name, Inbound: listener.Inbound, Cluster: cluster.Name, Mesh: cluster.Target.Mesh, OnlyPath: how.onlyPath, Timeout: how.timeout}
		if http1, needed := cluster.forUpgrades(); needed {
			forward.UpgradeCluster, p.Clusters = http1.Name, append(p.Clusters, http1)
		}
		p.Add(resource.RouteTable, forward)
	} else {
		listener.TCPCluster = cluster.Name
	}
	p.addListener(listener)
	p.Clusters = append(p.Clusters, cluster)
}
