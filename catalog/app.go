package catalog

import "time"

// App is what the tags of other tools need to know of the Marathon app behind a service.
type App struct {
	// ID has its slashes, as in /shop/web.
	ID string
	// Further marks the service of a port other than the app's own. Only the app's own service has
	// all of its labels.
	Further bool
	// Ports are in the app's order. An instance has each TCP port among its NamedPorts, as index.N.
	Ports []AppPort
}

// AppPort is one port that an app declares.
type AppPort struct {
	Name string
	// ServicePort is for a load balancer to listen on. It is 0 if there is none.
	ServicePort uint16
	// UDP marks a port that takes no TCP.
	UDP bool
	// Check is the app's first health check that has this port's index, or else a port number.
	Check AppCheck
}

// AppCheck is a health check that Marathon makes over the network. The zero value is none.
type AppCheck struct {
	// Protocol is Marathon's word, such as TCP, HTTP or MESOS_HTTPS.
	Protocol, Path    string
	Interval, Timeout time.Duration
}
