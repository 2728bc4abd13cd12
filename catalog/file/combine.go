package file

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/yamlfile"
)

// combine maps documents into the model. They share their nodes, and a service that is listed
// more than once gets the instances of every listing.
func combine(documents []*document) catalog.Update {
	update := catalog.Update{Complete: true}
	nodes := map[string]catalog.Node{}
	listings := map[catalog.ServiceName][]service{}
	var names []catalog.ServiceName
	for _, doc := range documents {
		for _, n := range doc.Nodes {
			mapped := catalog.Node{Name: n.Name, Address: n.Address, Datacenter: n.Datacenter, Meta: n.Meta}
			if first, seen := nodes[n.Name]; !seen {
				nodes[n.Name] = mapped
				update.Nodes = append(update.Nodes, mapped)
			} else if first.Address != n.Address || first.Datacenter != n.Datacenter || !maps.Equal(first.Meta, n.Meta) {
				update.Problems = append(update.Problems, relisted(n, first))
			}
		}
		for _, s := range doc.Services {
			name := s.serviceName()
			if listings[name] == nil {
				names = append(names, name)
			}
			listings[name] = append(listings[name], s)
		}
	}
	for _, name := range names {
		update.Services = append(update.Services, mapService(name, listings[name], nodes))
	}
	return update
}

// relisted is the problem of a node whose listing differs from its first.
func relisted(n node, first catalog.Node) catalog.Problem {
	problem := catalog.Problem{
		Subject: fmt.Sprintf("node %s (%s)", n.Name, origin(n.Position)),
		Cause:   fmt.Sprintf("it was already listed with address %q", first.Address),
		Fix:     "list each node once; until then the first listing counts",
	}
	if first.Address == n.Address {
		problem.Cause, problem.Severity = "it was already listed with another datacenter or other meta", catalog.SeverityWarning
	}
	return problem
}

// mapService joins all listings of one service.
func mapService(name catalog.ServiceName, listings []service, nodes map[string]catalog.Node) catalog.Service {
	mapped := catalog.Service{Name: name}
	for _, listing := range listings {
		// The tags of a listing that has instances are about those instances only.
		if len(listing.Instances) == 0 {
			mapped.Tags = append(mapped.Tags, listing.Tags...)
		}
		for _, i := range listing.Instances {
			instance := mapInstance(i, nodes)
			instance.Tags = slices.Concat(listing.Tags, i.Tags)
			if _, listed := nodes[i.Node]; !listed && instance.Address.Host == "" {
				mapped.Problems = append(mapped.Problems, problem.Error(problem.Registration(name, "instance "+instance.ID, instance.Origin), "",
					fmt.Sprintf("its node %q is not listed under nodes", i.Node),
					"list the node, or give the instance an address"))
			}
			mapped.Instances = append(mapped.Instances, instance)
		}
	}
	return mapped
}

func mapInstance(i instance, nodes map[string]catalog.Node) catalog.Instance {
	host := catalog.Address{Host: i.Address, Port: i.Port}
	mapped := catalog.Instance{Node: nodes[i.Node], Address: host, Host: &host, Origin: origin(i.Position)}
	mapped.Node.Name = i.Node
	if i.Driver != nil {
		mapped.Address = catalog.Address{Host: i.Driver.Address, Port: i.Driver.Port}
		mapped.Driver = new(mapped.Address)
	}
	if len(i.Ports) > 0 {
		mapped.NamedPorts = map[string]catalog.NamedPort{}
	}
	for label, port := range i.Ports {
		mapped.NamedPorts[label] = catalog.NamedPort{Host: catalog.Address{Port: port.Host}, DriverPort: port.Driver}
	}
	mapped.ID = cmp.Or(i.ID, catalog.Address{Host: cmp.Or(mapped.Address.Host, i.Node), Port: mapped.Address.Port}.String())
	if i.Health != "" && i.Health != catalog.Passing {
		reason := "the file gives its health as " + string(i.Health)
		mapped.Conditions = []catalog.Condition{{Health: i.Health, Reason: reason, OwnCheck: i.Health != catalog.Maintenance}}
	}
	return mapped
}

func origin(position yamlfile.Position) string {
	return fmt.Sprintf("%s:%d", position.File, position.Line)
}
