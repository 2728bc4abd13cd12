package catalog

// AccessLogs is Consul's setting of that name, turned on.
type AccessLogs struct {
	// Path is the file to append to. Without one, the log goes to standard output, or to standard error if Stderr is set.
	Path   string
	Stderr bool
	// JSONFormat or else TextFormat is in Envoy's syntax. With neither, a line has Consul's default fields.
	JSONFormat, TextFormat string
	// NoListenerLogs leaves out the connections that no filter chain takes.
	NoListenerLogs bool
}

// EnvoyOverrides is the Envoy configuration in a proxy's registration that is served by xDS. It can make Envoy do
// anything, and so is applied only if the operator opts in.
type EnvoyOverrides struct {
	// PublicListenerJSON replaces the inbound listener, and LocalClusterJSON the cluster that leads to the application.
	PublicListenerJSON, LocalClusterJSON string
	// ListenerTracingJSON is the tracing of every HTTP listener.
	ListenerTracingJSON string
	// AccessLogs are the registration's own, if they name a file or a format.
	AccessLogs *AccessLogs
}

// Socket is a Unix socket to listen on.
type Socket struct {
	Path string
	// Mode has its permissions. With 0, Envoy's umask decides.
	Mode uint32
}

// ConsulStatsNames is the value of [BootstrapKeys.StatsNames] that gives a proxy's statistics Consul's names and tags.
const ConsulStatsNames = "consul"
