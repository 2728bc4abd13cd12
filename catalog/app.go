package catalog

// App is what the tags of other tools need to know of the Marathon app behind a service.
type App struct {
	// ID has its slashes, as in /shop/web.
	ID string
	// Further marks the service of a port other than the app's own. Only the app's own service has
	// all of its labels.
	Further bool
	// Ports are in the app's order. An instance has each among its NamedPorts, as index.N.
	Ports []AppPort
}

// AppPort is one port that an app declares.
type AppPort struct {
	Name        string
	ServicePort uint16
	UDP         bool
	// HTTPCheck says that Marathon checks this port over HTTP.
	HTTPCheck bool
}
