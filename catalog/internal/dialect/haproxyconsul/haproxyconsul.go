// Package haproxyconsul gives services the routes that CiscoCloud's haproxy-consul gives them: those
// of its Marathon mode to Marathon's apps, and those of its Consul mode to all others.
package haproxyconsul

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const defaultDomain = "haproxy.service.consul"

type parser struct {
	domain          string
	exposeByDefault bool
}

// New returns the parser for a fleet.
func New(f *fleet.Fleet) (dialect.Parser, error) {
	domain := cmp.Or(strings.Trim(f.Tags.Domain, "."), defaultDomain)
	if err := routing.ValidateHost("service." + domain); err != nil {
		return nil, fmt.Errorf("domain: %w", err)
	}
	return parser{domain, f.Tags.ExposeByDefault}, nil
}

func (p parser) Read(subject dialect.Subject) dialect.Reading {
	switch {
	case subject.App != nil:
		return p.readApp(subject.App, subject.Tags)
	case p.exposeByDefault:
		return p.readService(subject.Service.Name)
	}
	return dialect.Reading{}
}

func (p parser) readService(name string) dialect.Reading {
	rule, err := p.hostRule(name)
	if err != nil {
		return dialect.Reading{Mistakes: []catalog.Problem{{
			Cause: fmt.Sprintf("haproxy-consul cannot make a host of its name: %v", err), Fix: "rename it, or tag it muster.host=HOST",
		}}}
	}
	return dialect.Reading{Routes: []routing.Route{{
		Placement: routing.Placement{Name: "host", Tags: "expose_by_default"}, Rule: rule, To: []routing.Destination{{}},
	}}}
}

func (p parser) hostRule(name string) (routing.Rule, error) {
	rule := routing.When(routing.HostIs(name + "." + p.domain))
	return rule, rule.Validate()
}

const (
	httpLabel  = "HAPROXY_HTTP"
	namePrefix = "HTTP_PORT_IDX_"
	// maxPorts limits an app's ports, and its labels that name them.
	maxPorts = 256
)

func (p parser) readApp(app *catalog.App, tags []string) (r dialect.Reading) {
	http, names := readLabels(tags)
	if http != "true" {
		names = nil
		if strings.EqualFold(strings.TrimSpace(http), "true") {
			r.Report(httpLabel, errors.New("haproxy-consul takes only the exact word true"), "write true; until then it is ignored")
		}
		if !p.exposeByDefault {
			return r
		}
	}
	if max(len(app.Ports), len(names)) > maxPorts {
		r.Report(httpLabel, fmt.Errorf("the app has or names more than %d ports", maxPorts), "declare fewer; until then none is served")
		return r
	}
	for index, port := range app.Ports {
		if !port.UDP {
			label := fmt.Sprintf("%s%d_NAME", namePrefix, index)
			p.addPort(&r, app, index, label, names[label])
			delete(names, label)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(names)) {
		r.Warn(label, errors.New("it names none of the app's TCP ports"), "write HTTP_PORT_IDX_0_NAME for the first port; until then it is ignored")
	}
	return r
}

// readLabels returns the value of HAPROXY_HTTP, and the names of ports by their labels.
func readLabels(tags []string) (http string, names map[string]string) {
	names = map[string]string{}
	for _, tag := range tags {
		switch key, value, _ := strings.Cut(tag, "="); {
		case key == httpLabel:
			http = value
		case strings.HasPrefix(key, namePrefix) && len(names) <= maxPorts:
			names[key] = strings.TrimSpace(value)
		}
	}
	return http, names
}

func (p parser) addPort(r *dialect.Reading, app *catalog.App, index int, label, name string) {
	backend := routing.Name{Dialect: string(fleet.HAProxyConsul), Name: fmt.Sprintf("%s:%d", strings.TrimPrefix(app.ID, "/"), index)}
	to, used := []routing.Destination{{Backend: backend}}, false
	if name != "" {
		rule, err := p.hostRule(name)
		if err == nil {
			used = true
			placement := routing.Placement{Name: fmt.Sprintf("%d-host", index), Tags: label + "=" + name}
			r.Routes = append(r.Routes, routing.Route{Placement: placement, Rule: rule, To: to})
		} else {
			r.Report(label, err, "write what comes before the domain, such as web; until then the port has no host")
		}
	}
	if number := app.Ports[index].ServicePort; number != 0 {
		placement := routing.Placement{Name: fmt.Sprintf("%d-port", index), Tags: fmt.Sprintf("service port %d", number), Port: number}
		r.TCPRoutes, used = append(r.TCPRoutes, routing.TCPRoute{Placement: placement, Rule: routing.Always(), To: to}), true
	}
	if used {
		r.Memberships = append(r.Memberships, dialect.Membership{
			Backend: routing.Backend{Name: backend}, Address: address.Demand{Port: address.Port{Label: fmt.Sprintf("index.%d", index)}},
		})
	}
}
