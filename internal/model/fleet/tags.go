package fleet

// Dialect is the tags of another tool.
type Dialect string

// The dialects.
const (
	Traefik       Dialect = "traefik"
	Fabio         Dialect = "fabio"
	MarathonLB    Dialect = "marathon-lb"
	HAProxyConsul Dialect = "haproxy-consul"
)

// Tags says which tags a fleet reads beside the native ones, and how.
type Tags struct {
	Dialects []Dialect
	// Domain is the suffix of default hosts.
	Domain string
	// ExposeByDefault gives a route to the services that do not ask for one.
	ExposeByDefault bool

	Traefik    TraefikOptions
	Fabio      FabioOptions
	MarathonLB MarathonLBOptions
}
