package monitor

import (
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// reconnectTime is how long a sidecar may take to restart, or to connect again.
const reconnectTime = 10 * time.Second

// Proxy is a connected proxy.
type Proxy struct {
	// Sidecar is nil for one that has no registration.
	Sidecar                     *merged.Sidecar
	Node, Address, LaunchRecord string
}

// Unconnected is a registered sidecar that has not been connected to a server for longer than a start or a restart takes.
type Unconnected struct {
	// Problem is what it has if it is connected to no other replica either.
	Problem catalog.Problem `json:"problem"`
	// Expected says that it must be Muster's: it has been connected, or only Muster knows its tags.
	Expected bool `json:"expected"`
}

// sidecarHistory is what a monitor remembers of a sidecar.
type sidecarHistory struct {
	// missingSince is zero while it is connected.
	missingSince time.Time
	// record is its launch record, and soleServer what that says. wasConnected is false until it has connected.
	record                   string
	wasConnected, soleServer bool
	// servedElsewhere says that calls through it have succeeded while it was missing.
	servedElsewhere bool
}

// absentSidecars finds the sidecars that are known to be connected nowhere. A replica cannot see the others' proxies, so that
// takes a sidecar that has no other server to go to, or a site in which no proxy has.
func (m *Monitor) absentSidecars(o Observation) (signs []sign) {
	before := m.sidecars
	m.sidecars = make(map[merged.SidecarKey]*sidecarHistory, len(before))
	for _, p := range o.Proxies {
		if p.Sidecar != nil {
			m.sidecars[p.Sidecar.SidecarKey] = m.connected(before[p.Sidecar.SidecarKey], p)
		}
	}
	var reach *reach
	for _, service := range o.Services {
		for i := range service.Sidecars {
			sidecar := &service.Sidecars[i]
			if !sidecar.HasListeners() || sidecar.Refusal != "" || m.sidecars[sidecar.SidecarKey] != nil {
				continue
			}
			h, e := before[sidecar.SidecarKey], endpointOf(service, i)
			if h == nil {
				h = &sidecarHistory{}
			}
			m.sidecars[sidecar.SidecarKey] = h
			if !h.isOverdue(e, o.At) {
				continue
			}
			if reach == nil {
				reach = m.reachOf(o.Proxies)
			}
			signs = append(signs, m.judgeSidecar(o, missingSidecar{service, sidecar, e, h}, reach)...)
		}
	}
	return signs
}

func (m *Monitor) connected(h *sidecarHistory, p Proxy) *sidecarHistory {
	if h != nil && h.missingSince.IsZero() && h.wasConnected && h.record == p.LaunchRecord {
		return h
	}
	return &sidecarHistory{record: p.LaunchRecord, wasConnected: true, soleServer: m.isSoleServer(p.LaunchRecord)}
}

// isSoleServer reports whether a proxy can connect to this server alone. An address that is not the server's own may be that of a
// load balancer, with other replicas behind it.
func (m *Monitor) isSoleServer(launchRecord string) bool {
	record, err := bootstrap.ReadRecord(launchRecord)
	return err == nil && slices.Contains(m.own, record.SoleServer)
}

// endpointOf returns the instance of the sidecar at an index, or nil. The two lists are mostly in the same order.
func endpointOf(service *merged.Service, index int) *merged.Endpoint {
	sidecar := &service.Sidecars[index]
	for i := range service.Endpoints {
		if e := &service.Endpoints[(index+i)%len(service.Endpoints)]; e.ID == sidecar.InstanceID && e.Node == sidecar.Node {
			return e
		}
	}
	return nil
}

// isOverdue notes that a sidecar is missing, and reports whether it has been for too long. The time does not run while its instance
// is starting, stopping, down or taken out.
func (h *sidecarHistory) isOverdue(e *merged.Endpoint, now time.Time) bool {
	isDown := e != nil && (e.Fault == merged.Unregistered || e.Fault == merged.Down || e.Unseen != "")
	if h.missingSince.IsZero() || isDown || e != nil && (e.Health == catalog.Maintenance || e.Drain != nil) {
		h.missingSince = now
	}
	if h.wasConnected {
		return now.Sub(h.missingSince) >= reconnectTime
	}
	return now.Sub(h.missingSince) >= startTime
}

// reach says whose sidecars would have to connect to this server, as far as its present proxies tell.
type reach struct {
	// sole says that there are proxies, and that each has this one server.
	sole bool
	// remote says that some are on another machine. If none is, each node may have a server of its own.
	remote bool
	nodes  map[string]bool
}

func (m *Monitor) reachOf(proxies []Proxy) *reach {
	r := &reach{sole: len(proxies) > 0, nodes: map[string]bool{"": true}}
	for _, p := range proxies {
		if p.Sidecar != nil {
			r.sole = r.sole && m.sidecars[p.Sidecar.SidecarKey].soleServer
		} else {
			r.sole = r.sole && m.isSoleServer(p.LaunchRecord)
		}
		address, err := netip.ParseAddrPort(p.Address)
		r.remote, r.nodes[p.Node] = r.remote || err == nil && !address.Addr().Unmap().IsLoopback(), true
	}
	return r
}

// missingSidecar is a sidecar that is overdue. Its endpoint may be nil.
type missingSidecar struct {
	service  *merged.Service
	sidecar  *merged.Sidecar
	endpoint *merged.Endpoint
	*sidecarHistory
}

// judgeSidecar lists a sidecar as unconnected, and returns a sign if it is known to be connected nowhere.
func (m *Monitor) judgeSidecar(o Observation, s missingSidecar, r *reach) []sign {
	// Consul's own xDS server can serve what is registered as a proxy.
	mayBeConsuls := s.service.Connect || s.sidecar.Gateway != nil
	var found explain.Finding
	if s.endpoint != nil && s.sidecar.Inbound != nil {
		found = o.Reports.Judge(s.service, s.endpoint)
	}
	s.servedElsewhere = s.servedElsewhere || found.LastSuccess.Sub(s.missingSince) >= reconnectTime
	p := problem.Warning(problem.Proxy(s.sidecar.Service, s.sidecar.ProxyID, s.sidecar.Node), s.sidecar.Source,
		"it is registered, and is connected to none of the replicas that were asked",
		"start it with muster run, or read its log if it runs; until it connects it gets no updates")
	p.Kind = catalog.ProblemSidecarAbsent
	isOurs := !mayBeConsuls || s.wasConnected && !s.servedElsewhere
	m.result.Unconnected = append(m.result.Unconnected, Unconnected{Problem: p, Expected: isOurs})
	switch cannotBeReached := found.Cause.IsConnectFailure() && found.Kind != "" || s.endpoint != nil && s.endpoint.Fault == merged.FailsCheck && s.wasConnected; {
	case isOurs && s.wasConnected && s.soleServer:
		p.Cause = "it is still registered, and has disconnected from this server, which is its only one"
	case isOurs && !s.wasConnected && r.sole && (r.remote || r.nodes[s.sidecar.Node]):
		p.Cause = "it is registered, and has not connected to this server, which is the only one that any proxy here names"
	case cannotBeReached:
		p.Cause = "it is not connected to this server, and its instance cannot be reached; this server cannot tell whether another has it"
	default:
		return nil
	}
	key := faultKey{explain.InstanceKey{Service: s.service.Name.String(), Source: s.sidecar.Source, Node: s.sidecar.Node, ID: s.sidecar.InstanceID}, true}
	if s.sidecar.Inbound != nil {
		m.result.Absent[key.InstanceKey] = true
	}
	return []sign{{key: key, problem: p}}
}
