package translate

import (
	"net"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// ProxylessClient plans for a gRPC client, whose listeners are named SERVICE or SERVICE:PORT. The
// port is ignored, as each instance has its own. Such a client takes no certificate by xDS, so it
// is not told of the services that need one.
func ProxylessClient(listeners []string, services Catalog) Plan {
	var plan Plan
	for _, name := range listeners {
		service := ProxylessService(name)
		if shape := services.Shape(service); shape.Exists && (!shape.Meshed || services.Authorities.Plaintext) {
			// gRPC makes no checks for a management server.
			shape.Check = routing.Check{}
			plan.add(Listener{Name: name, Role: Proxyless}, serviceCluster(Target{Service: service, Proxyless: true}, shape), destination{http: true})
		}
	}
	return plan
}

// ProxylessService is the service that a gRPC client means by the name of a listener.
func ProxylessService(listener string) catalog.ServiceName {
	return catalog.ParseServiceName(withoutPort(listener), catalog.DefaultNamespace)
}

func withoutPort(name string) string {
	if host, port, err := net.SplitHostPort(name); err == nil && strings.Trim(port, "0123456789") == "" {
		return host
	}
	return name
}
