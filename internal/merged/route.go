package merged

// Route asks gateways to send some HTTP requests to its service.
type Route struct {
	// Name tells a service's routes apart. It is empty for the unnamed one.
	Name string
	// Hosts are lower case, each exact or "*." and a suffix. None means any host.
	Hosts []string
	// Path is a prefix of whole segments. It ends in a slash only if it is "/".
	Path        string
	StripPrefix bool
	// Gateways are fleet names. None means the default fleets.
	Gateways []string
	// Listeners are listener names. None means all.
	Listeners []string
	// Canary routes lead to the canaries' pool. They follow the others, and yield to them.
	Canary bool
	// Tags are the words that asked for this route, as they were written.
	Tags string
}

// TCPRoute asks gateways to open a port for its service.
type TCPRoute struct {
	Port     uint16
	Gateways []string
	Canary   bool
	Tags     string
}
