package cli

import (
	"cmp"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/deploy"
)

// deploy describes the result of check FILE.
func (t terminal) deploy(report deploy.Report) string {
	var names []string
	for _, s := range report.Services {
		names = append(names, printable(s.Service)+" ("+s.Source+")")
	}
	services := "Services: " + cmp.Or(strings.Join(names, ", "), "none") + "\n\n"
	return services + t.routeChanges(report.Routes) + "\n" + t.findings(checkResult{report.Problems, report.Notes})
}

// changeColours has the colour of each kind of change to a route.
var changeColours = map[string]colour{"added": green, "changed": yellow, "removed": red}

func (t terminal) routeChanges(routes []deploy.Route) string {
	if len(routes) == 0 {
		return "No routes.\n"
	}
	changes := newTable("ROUTE", "GATEWAY", "LISTENER", "MATCH", "TO", "SERVED")
	for _, r := range routes {
		served, c := "yes", changeColours[r.Change]
		switch {
		case r.Change == "removed":
			served = "no"
		case !r.Served:
			served, c = "no: "+r.Reason, red
		case r.Reason != "":
			served, c = "yes, but "+r.Reason, red
		}
		changes.add(c, r.Change, r.Gateway, r.Listener, r.Match, targetNames(r.To), served)
	}
	return changes.highlight(t, "ROUTE")
}
