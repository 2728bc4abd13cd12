package translate

import "github.com/muster/muster/catalog"

// ProxylessService is the service that a gRPC client means by the name of a listener.
func ProxylessService(listener string) catalog.ServiceName {
	return catalog.ParseServiceName(withoutPort(listener), catalog.DefaultNamespace)
}
