// Package haproxyconsul gives services the routes that CiscoCloud's haproxy-consul gives them: those
// of its Marathon mode to Marathon's apps, and those of its Consul mode to all others.
package haproxyconsul

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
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
