package translate

import (
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/internal/envoyconf"
)

// A dry run asks Envoy what it makes of a route table, without letting it use the table. Envoy builds
// virtual hosts in order and stops at the first fault, so it reaches one at the very end only if all
// else is sound.

const dryRunDomain = "muster-dry-run.invalid"

var dryRunEnding = envoyconf.MustPack(&routev3.RouteConfiguration{
	VirtualHosts: []*routev3.VirtualHost{{Name: dryRunDomain, Domains: []string{dryRunDomain, dryRunDomain}}},
}).GetValue()

// PassedDryRun reports whether Envoy's words object to nothing but the ending of a dry run. They
// have to start so, since later on they may quote a tag.
func PassedDryRun(words string) bool {
	return strings.HasPrefix(words, "Only unique values for domains are permitted. Duplicate entry of domain "+dryRunDomain+" ")
}

// markDryRun keeps the tables out of use for as long as any part is held on mere suspicion.
func (p *FleetPlan) markDryRun() {
	if slices.ContainsFunc(p.Parts, func(part Part) bool { return part.Hold.dryRun }) {
		for i := range p.Tables {
			p.Tables[i].DryRun = true
		}
	}
}

// portOnly keeps a route's listener open, and matches nothing.
func (c *claim) portOnly() *claim {
	opener := *c
	opener.rule = nil
	return &opener
}
