package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
)

const (
	// usedLifetime is how long the list of the services that something leads to is kept.
	usedLifetime = 30 * time.Second
	// lossMemory is how long a service stays a problem after a hold on its instances has run out.
	lossMemory = 15 * time.Minute
)

// serviceHistory is what a monitor remembers of a service.
type serviceHistory struct {
	// Service is its latest value. It has no endpoints if gone is set.
	*merged.Service
	gone    bool
	serving int
	// young has the instances that have appeared, or begun to get traffic, within [startTime].
	young map[explain.InstanceKey]youth
	// held says that the brake keeps some of its instances. lostAt is when that ended, and left it with none.
	held   bool
	lostAt time.Time
	// output is that of the failing check when it last had nothing serving.
	output catalog.CheckOutput
}

type youth struct {
	since time.Time
	// hasServed says that proxies have been given the instance.
	hasServed bool
}

// followServices updates the histories of the services that have changed. Those of the first observation are not young, since
// nothing says that they are.
func (m *Monitor) followServices(o Observation) {
	before := m.services
	m.services = make(map[catalog.ServiceName]*serviceHistory, len(o.Services))
	for _, service := range o.Services {
		h := before[service.Name]
		switch {
		case h != nil:
		case before == nil:
			h = &serviceHistory{Service: new(*service), young: map[explain.InstanceKey]youth{}}
		default:
			h = &serviceHistory{Service: &merged.Service{}, young: map[explain.InstanceKey]youth{}}
		}
		if h.Service != service {
			m.update(h, service, o)
		}
		maps.DeleteFunc(h.young, func(_ explain.InstanceKey, y youth) bool { return o.At.Sub(y.since) >= startTime })
		h.gone, m.services[service.Name] = false, h
	}
	for name, h := range before {
		if m.services[name] == nil && (h.held || o.At.Sub(h.lostAt) < lossMemory) {
			m.update(h, &merged.Service{Name: name, Source: h.Source}, o)
			h.gone, m.services[name] = true, h
		}
	}
}

func (m *Monitor) update(h *serviceHistory, service *merged.Service, o Observation) {
	served := make(map[explain.InstanceKey]bool, len(h.Endpoints))
	for i := range h.Endpoints {
		served[explain.KeyOf(service, &h.Endpoints[i])] = explain.Serving(h.Service, h.Endpoints[i])
	}
	held := false
	for i := range service.Endpoints {
		e := &service.Endpoints[i]
		key, serves := explain.KeyOf(service, e), explain.Serving(service, *e)
		if didServe, known := served[key]; !known || serves && !didServe {
			h.young[key] = youth{o.At, serves}
		}
		held = held || e.Held
	}
	wasServing := h.serving > 0
	h.Service, h.serving = service, explain.ServingCount(service)
	switch {
	case h.serving > 0:
		h.lostAt = time.Time{}
	case h.held && !held:
		h.lostAt = o.At
	case wasServing || len(served) == 0 && !h.gone:
		m.usedAt = time.Time{} // What leads to it is about to matter.
	}
	h.held = held && m.isUsed(service, o)
}

// isUsed reports whether a route or an upstream leads to a service.
func (m *Monitor) isUsed(service *merged.Service, o Observation) bool {
	if o.At.Sub(m.usedAt) >= usedLifetime {
		m.used, m.usedAt = o.Used(), o.At
	}
	return m.used[service.Name.String()]
}

// Release says that the operator has let the held removals through, so that what they leave empty is no problem.
func (m *Monitor) Release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.services {
		h.held, h.lostAt = false, time.Time{}
	}
}

// exists reports whether what a key names is still registered.
func (m *Monitor) exists(key faultKey) bool {
	h := m.services[catalog.ParseServiceName(key.Service, "")]
	return h != nil && !h.gone && (key.ID == "" || slices.ContainsFunc(h.Endpoints, func(e merged.Endpoint) bool { return e.ID == key.ID && e.Node == key.Node }))
}

// emptyServices finds the services that have nothing serving, and should. One that is scaled to zero, or whose instances have
// been taken out, counts only while requests for it fail.
func (m *Monitor) emptyServices(o Observation) (signs []sign) {
	for _, h := range m.services {
		if h.serving > 0 {
			continue
		}
		s := sign{key: faultKey{InstanceKey: explain.InstanceKey{Service: h.Name.String()}}}
		s.problem, h.output = explain.NothingServing(h.Service)
		worst, patience := h.worstFault()
		lastFailure, requestsFail := o.Reports.LastUnserved(s.key.Service)
		switch {
		case o.At.Sub(h.lostAt) < lossMemory:
			h.output = ""
			s.problem.Cause = "its instances left their catalog together with many others, and the hold on that has run out"
			s.problem.Fix = "register them again, or run muster release if they were meant to go"
		case worst != 0 && patience == settleTime && m.isUsed(h.Service, o):
			s.patience = patience
		case requestsFail:
			s.reportedAt = lastFailure
		case worst != 0 && m.isUsed(h.Service, o):
			s.patience = patience
		case worst == merged.FailsCheck:
			// No request is known to be lost, though a gRPC library or a name server may send some.
			s.patience, s.problem.Severity = patience, catalog.SeverityWarning
		default:
			continue
		}
		signs = append(signs, s)
	}
	return signs
}

// addOutputs adds to the problems of services with nothing serving what their checks printed.
func (m *Monitor) addOutputs() {
	for i, p := range m.result.Problems {
		if h := m.services[catalog.ParseServiceName(p.About.Name, "")]; h != nil && p.Kind == catalog.ProblemNothingServing {
			m.result.Problems[i] = explain.WithOutput(p, h.output)
		}
	}
}

// worstFault returns the fault of a service's instances that says most, and how long it may last. That is long if they may only be
// starting or stopping.
func (h *serviceHistory) worstFault() (worst merged.Fault, patience time.Duration) {
	patience = startTime
	for i := range h.Endpoints {
		e := &h.Endpoints[i]
		if e.Fault == 0 || e.Drain != nil {
			continue
		}
		if worst != merged.FailsCheck {
			worst = e.Fault
		}
		if y, isYoung := h.young[explain.KeyOf(h.Service, e)]; e.Fault != merged.Unregistered && (!isYoung || y.hasServed) {
			patience = settleTime
		}
	}
	return worst, patience
}
