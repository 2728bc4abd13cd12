package server

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
)

// Check finds the mistakes in a configuration that show without reading any source.
func Check(c *config.Config) error {
	_, err := settingsOf(c, c)
	return err
}

// DialectNotes says, for each dialect in use, where to find the differences from its tool that no tag shows.
func DialectNotes(c *config.Config) (notes []catalog.Problem) {
	dialects := lists.FlatMap(c.Gateways, func(gateway config.Gateway) []fleet.Dialect { return gateway.Dialects })
	for _, dialect := range lists.SortedSet(dialects) {
		notes = append(notes, catalog.Problem{
			Subject: "dialect " + string(dialect), Source: "config", Severity: catalog.SeverityWarning,
			Cause: "only tags and the files that this configuration names are checked, and a few differences depend on the request",
			Fix:   fmt.Sprintf("go through docs/reference/dialects/%s.md before you move traffic", dialect),
		})
	}
	return notes
}

// CheckDialects warns of the fleets that expose less than their tool, where that tool has no such setting.
func CheckDialects(c *config.Config) (problems []catalog.Problem) {
	for _, gateway := range c.Gateways {
		if slices.Contains(gateway.Dialects, fleet.HAProxyConsul) && !gateway.ExposeByDefault {
			problems = append(problems, problem.Warning(problem.Gateway(gateway.Name), "config",
				"haproxy-consul exposes every service, and this fleet only the apps with HAPROXY_HTTP=true",
				"set expose_by_default, unless the others are to lose their routes"))
		}
	}
	return problems
}
