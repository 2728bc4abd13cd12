package translate

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/internal/mesh"
)

// Egress is all that the way to a sidecar's upstreams depends on. Most sidecars of a service have the same.
type Egress struct {
	upstreams *[]merged.Upstream
	leaf      string
	traced    bool
}

// EgressOf takes the sidecar's upstreams again, by a pointer that stands for them in comparisons.
func EgressOf(sidecar *merged.Sidecar, upstreams *[]merged.Upstream) Egress {
	return Egress{upstreams, leafOf(sidecar), isTraced(sidecar)}
}

// Plan has no secrets, but says whether [Sidecar] has to add those of the mesh.
func (e Egress) Plan(services Catalog) (_ Plan, inMesh bool) {
	most := len(*e.upstreams)
	plan := Plan{Clusters: make([]Cluster, 0, most), Listeners: make([]Listener, 0, most), Forwards: make([]Forward, 0, most)}
	for _, upstream := range *e.upstreams {
		plan.addOutlet(Outlet{Upstream: upstream, Leaf: e.leaf}, services)
	}
	plan.trace(e.traced)
	return plan, slices.ContainsFunc(plan.Clusters, func(cluster Cluster) bool { return cluster.Mesh.Peers != "" })
}

// Sidecar plans what a sidecar has beside its [Egress]. The listeners of both are named after their
// addresses, so that a port that gets a new destination is the same listener to Envoy.
func Sidecar(sidecar *merged.Sidecar, callsMesh bool, authorities Authorities) Plan {
	plan := Plan{InMesh: callsMesh}
	if in := sidecar.Inbound; in != nil {
		listener := Listener{Name: "inbound:" + in.Bind.String(), Role: Inbound, Bind: in.Bind, IdleTimeout: in.IdleTimeout, MaxConnections: in.MaxConnections}
		if authorities.Plaintext {
			listener.DenyAll = in.Callers.Listed
		} else {
			listener.Mutual, plan.InMesh, plan.Gate = true, true, newGate(sidecar.Identity, in.Callers, isHTTP(in.Protocol))
		}
		plan.add(listener, appCluster("~app", in.App, in.Protocol, in.ConnectTimeout), destination{http: isHTTP(in.Protocol), timeout: in.RequestTimeout})
	}
	for _, exposed := range sidecar.Exposed {
		plan.add(
			Listener{Name: "exposed:" + exposed.Bind.String(), Role: Inbound, Bind: exposed.Bind},
			appCluster("~app~"+strconv.Itoa(int(exposed.Bind.Port())), exposed.App, exposed.Protocol, 0),
			destination{http: true, onlyPath: exposed.Path})
	}
	if plan.InMesh && leafOf(sidecar) != "" {
		plan.Holdings = []Holding{SidecarHolding(sidecar)}
	}
	plan.trace(isTraced(sidecar))
	return plan
}

func isTraced(sidecar *merged.Sidecar) bool {
	return sidecar.BootstrapKeys != nil && sidecar.BootstrapKeys.TracingJSON != ""
}

func (p *Plan) trace(traced bool) {
	for i := range p.Listeners {
		p.Listeners[i].Traced = traced && p.Listeners[i].TCPCluster == ""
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
		p.Forwards = append(p.Forwards, Forward{
			Name:     listener.Name,
			Role:     listener.Role,
			Cluster:  cluster.Name,
			Mesh:     cluster.Target.Mesh,
			OnlyPath: how.onlyPath,
			Timeout:  how.timeout,
		})
	} else {
		listener.TCPCluster = cluster.Name
	}
	p.Listeners = append(p.Listeners, listener)
	p.Clusters = append(p.Clusters, cluster)
}
