// Package proxyless plans what a gRPC library that speaks xDS itself is sent.
package proxyless

import (
	"net"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Plan plans for a gRPC client that asks for some listeners, each named SERVICE or SERVICE:PORT. The port is ignored, as each
// instance has its own. Such a client takes no certificate by xDS, so it is not told of the services that need one.
func Plan(listeners []string, services translate.Catalog) translate.Plan {
	var plan translate.Plan
	for _, name := range listeners {
		service := Service(name)
		if shape := services.Shape(service); shape.Exists && (!shape.Meshed || services.Authorities().Plaintext) {
			// gRPC makes no checks for a management server.
			shape.Check = routing.Check{}
			cluster := translate.ServiceCluster(translate.Target{Service: service, Proxyless: true}, shape)
			plan.Clusters = append(plan.Clusters, cluster)
			plan.Add(resource.Listener, apiListener(name))
			plan.Add(resource.RouteTable, apiRoutes{name, cluster.Name})
		}
	}
	return plan
}

// Service returns the service that a gRPC client means by the name of a listener.
func Service(listener string) catalog.ServiceName {
	if host, port, err := net.SplitHostPort(listener); err == nil && strings.Trim(port, "0123456789") == "" {
		listener = host
	}
	return catalog.ParseServiceName(listener, catalog.DefaultNamespace)
}

// apiListener is the spec, and the name, of a listener that opens no socket and only leads a client to its routes.
type apiListener string

func (l apiListener) Encode(translate.Catalog) (*resource.Resource, error) {
	name := string(l)
	manager, err := envoyconf.Pack(filterchain.RoutedManager(name))
	if err != nil {
		return nil, err
	}
	listener := &listenerv3.Listener{Name: name, ApiListener: &listenerv3.ApiListener{ApiListener: manager}}
	return resource.Encode(name, listener, resource.Needs{RouteTable: name})
}

// apiRoutes is the spec of a route table that sends every call to one cluster.
type apiRoutes struct{ name, cluster string }

func (r apiRoutes) Encode(translate.Catalog) (*resource.Resource, error) {
	host := &routev3.VirtualHost{Name: "all", Domains: []string{"*"}, Routes: []*routev3.Route{routetable.PlainRoute("", r.cluster, 0)}}
	table := &routev3.RouteConfiguration{Name: r.name, VirtualHosts: []*routev3.VirtualHost{host}}
	return resource.Encode(r.name, table, resource.Needs{Clusters: []string{r.cluster}})
}
