package cli

import (
	"cmp"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/deploy"
)

func (t terminal) deploy(report deploy.Report) string {
	var names []string
	for _, s := range report.Services {
		names = append(names, printable(s.Service)+" ("+s.Source+")")
	}
	services := "Services: " + cmp.Or(strings.Join(names, ", "), "none") + "\n\n"
	return services + t.routeChanges(report.Routes) + "\n" + t.findings(checkResult{report.Problems, report.Notes})
}

func (t terminal) routeChanges(routes []deploy.Route) string {
	if len(routes) == 0 {
		return "No routes.\n"
	}
	rows := [][]string{{"ROUTE", "GATEWAY", "LISTENER", "MATCH", "TO", "SERVED"}}
	var colours []colour
	for _, r := range routes {
		var targets []string
		for _, to := range r.To {
			targets = append(targets, to.Name)
		}
		served, c := "yes", map[string]colour{"added": green, "changed": yellow, "removed": red}[r.Change]
		switch {
		case r.Change == "removed":
			served = "no"
		case !r.Served:
			served, c = "no: "+r.Reason, red
		case r.Reason != "":
			served, c = "yes, but "+r.Reason, red
		}
		rows, colours = append(rows, []string{r.Change, r.Gateway, r.Listener, r.Match, strings.Join(targets, ", "), served}), append(colours, c)
	}
	return t.table(rows, "ROUTE", colours)
}
