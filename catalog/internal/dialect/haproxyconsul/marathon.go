package haproxyconsul

import (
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
