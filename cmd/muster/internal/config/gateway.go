package config

import (
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// Gateway is a fleet. One that flags define has no position.
type Gateway struct {
	yamlfile.Position
	Name       string            `yaml:"name"`
	Default    bool              `yaml:"default"`
	Namespaces []string          `yaml:"namespaces"`
	Hosts      []HostBinding     `yaml:"hosts" null:"refused"`
	Listeners  []Listener        `yaml:"listeners"`
	TCPPorts   []fleet.PortRange `yaml:"tcp_ports"`

	Credentials Credentials `yaml:"credentials"`

	Dialects        []fleet.Dialect         `yaml:"dialects"`
	Domain          Domain                  `yaml:"domain"`
	ExposeByDefault bool                    `yaml:"expose_by_default"`
	Traefik         fleet.TraefikOptions    `yaml:"traefik"`
	Fabio           fleet.FabioOptions      `yaml:"fabio"`
	MarathonLB      fleet.MarathonLBOptions `yaml:"marathon_lb"`

	Routes      []Route      `yaml:"routes"`
	Middlewares []Middleware `yaml:"middlewares"`

	Certificates   []Certificate `yaml:"certificates"`
	UpstreamCAFile string        `yaml:"upstream_ca_file"`
	MeshName       string        `yaml:"mesh_name"`
	AccessLog      AccessLog     `yaml:"access_log"`
	Tracing        Tracing       `yaml:"tracing"`
	Patches        []Patch       `yaml:"patches"`

	// Implied stands in for whatever fleet the operator will define, so that tags can be judged first.
	Implied bool
}

// Listener is one of a fleet's ports.
type Listener struct {
	yamlfile.Position
	Name            string                  `yaml:"name"`
	Address         BindAddress             `yaml:"address"`
	Protocol        fleet.Protocol          `yaml:"protocol"`
	Routes          fleet.Admission         `yaml:"routes" null:"refused"`
	Passthrough     bool                    `yaml:"passthrough"`
	RedirectToHTTPS routespec.HTTPSRedirect `yaml:"redirect_to_https"`
	ProxyProtocol   bool                    `yaml:"proxy_protocol"`
	TrustedHops     uint8                   `yaml:"trusted_hops"`
	Strict          []routing.Strictness    `yaml:"strict"`
	Upgrades        []routing.Upgrade       `yaml:"upgrades"`
}

// Certificate is a chain and its key, or a folder of them.
type Certificate struct {
	yamlfile.Position
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	Folder   string `yaml:"folder"`
}

// AccessLog is off while both of its keys are unset.
type AccessLog struct {
	Format fleet.LogFormat `yaml:"format"`
	Path   string          `yaml:"path"`
}

// Tracing is where spans go.
type Tracing struct {
	yamlfile.Position
	Collector     Collector `yaml:"collector"`
	ServiceName   string    `yaml:"service_name"`
	SamplePercent *float64  `yaml:"sample_percent"`
}

// Patch names one thing that Muster makes, and changes it.
type Patch struct {
	yamlfile.Position
	Listener string        `yaml:"listener"`
	HTTP     string        `yaml:"http"`
	Cluster  string        `yaml:"cluster"`
	Route    string        `yaml:"route"`
	Merge    yamlfile.JSON `yaml:"merge"`
}

// Domain is a host name in lower case, with no dot at either end.
type Domain string

// UnmarshalText reads a domain.
func (d *Domain) UnmarshalText(text []byte) error {
	domain := strings.ToLower(strings.Trim(string(text), "."))
	if len(text) > 0 && routing.ValidateHost(domain) != nil {
		return fmt.Errorf("%q is not a domain, such as example.com", text)
	}
	*d = Domain(domain)
	return nil
}

// Collector is where an OpenTelemetry collector takes gRPC.
type Collector catalog.Address

// UnmarshalText reads HOST:PORT.
func (c *Collector) UnmarshalText(text []byte) error {
	address, err := netaddr.Parse(string(text))
	if err != nil || address.Port == 0 || routing.ValidateHost(address.Host) != nil {
		return fmt.Errorf("%q is not a collector's address: want HOST:PORT, such as otel.internal:4317", text)
	}
	*c = Collector{Host: address.Host, Port: address.Port}
	return nil
}
