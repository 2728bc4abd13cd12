package static

import "github.com/traefik/paerser/types"

// Config has those of Traefik's options that mean something to Muster, under Traefik's names. A nil section is off, and a nil
// value was not given. The decoder calls each SetDefaults as it turns a section on.
//
// The tag label:"allowEmpty" lets a section stand with no option in it. A field with the tag secret holds a [Secret], and one
// with the tag template may hold a Go template.
type Config struct {
	EntryPoints           map[string]*EntryPoint `label:"allowEmpty"`
	Providers             Providers              `label:"allowEmpty"`
	CertificatesResolvers map[string]*Resolver   `label:"allowEmpty"`
	ServersTransport      ServersTransport       `label:"allowEmpty"`
	TCPServersTransport   TCPServersTransport    `label:"allowEmpty"`

	Core      Core       `label:"allowEmpty"`
	API       *API       `label:"allowEmpty"`
	Ping      *Internal  `label:"allowEmpty"`
	Log       Log        `label:"allowEmpty"`
	AccessLog *AccessLog `label:"allowEmpty"`
	Metrics   Metrics    `label:"allowEmpty"`
	Tracing   *Tracing   `label:"allowEmpty"`
}

// InternalEntryPoint is the entry point of Traefik's own pages. It takes only the routers that name it.
const InternalEntryPoint = "traefik"

// addImpliedEntryPoints adds the entry points that Traefik opens unasked.
func (c *Config) addImpliedEntryPoints() {
	if len(c.EntryPoints) == 0 {
		c.EntryPoints = map[string]*EntryPoint{"http": {Address: ":80"}}
	}
	needed := c.API != nil && c.API.Insecure || c.Ping.RoutedOn(InternalEntryPoint) || c.Metrics.Prometheus.RoutedOn(InternalEntryPoint)
	if needed && c.EntryPoints[InternalEntryPoint] == nil {
		c.EntryPoints[InternalEntryPoint] = &EntryPoint{Address: ":8080"}
	}
}

// EntryPoint is a port on which Traefik listens.
type EntryPoint struct {
	Address          string
	AsDefault        bool
	AllowACMEByPass  bool
	ForwardedHeaders Trust  `label:"allowEmpty"`
	ProxyProtocol    *Trust `label:"allowEmpty"`
	Transport        struct {
		RespondingTimeouts   struct{ ReadTimeout, WriteTimeout, IdleTimeout *types.Duration }  `label:"allowEmpty"`
		LifeCycle            struct{ RequestAcceptGraceTimeout, GraceTimeOut *types.Duration } `label:"allowEmpty"`
		KeepAliveMaxTime     types.Duration
		KeepAliveMaxRequests int
	} `label:"allowEmpty"`
	HTTP  HTTP                               `label:"allowEmpty"`
	HTTP2 struct{ MaxConcurrentStreams int } `label:"allowEmpty"`
	UDP   struct{ Timeout types.Duration }   `label:"allowEmpty"`
}

// Trust says which peers may name another client.
type Trust struct {
	Insecure   bool
	TrustedIPs []string
}

// HTTP is what an entry point does for all of its HTTP routers.
type HTTP struct {
	Redirections struct {
		EntryPoint *Redirection `label:"allowEmpty"`
	} `label:"allowEmpty"`
	Middlewares               []string
	TLS                       *RouterTLS        `label:"allowEmpty"`
	EncodedCharacters         EncodedCharacters `label:"allowEmpty"`
	MaxHeaderBytes            int
	UnderscoreHeadersStrategy string
}

// Redirection sends an entry point's requests to another one, or to a port.
type Redirection struct {
	To, Scheme string
	Permanent  bool
	Priority   *int
}

// SetDefaults sets Traefik's defaults.
func (r *Redirection) SetDefaults() { r.Scheme, r.Permanent = "https", true }

// RouterTLS is the tls section of the routers that have none.
type RouterTLS struct {
	Options, CertResolver string
	Domains               []Domain
}

// Domain is the names of one certificate.
type Domain struct {
	Main string
	SANs []string
}

// EncodedCharacters says which escapes a path may have.
type EncodedCharacters struct {
	AllowEncodedSlash, AllowEncodedBackSlash, AllowEncodedSemicolon, AllowEncodedPercent, AllowEncodedQuestionMark, AllowEncodedHash *bool
}

// Resolver is a source of certificates.
type Resolver struct {
	ACME *ACME `label:"allowEmpty"`
}

// ACME is an account with a certificate authority.
type ACME struct {
	Email, CAServer, Storage, KeyType, Profile, PreferredChain string
	CACertificates                                             []string
	EAB                                                        *struct {
		Kid         string
		HmacEncoded Secret `secret:"true"`
	} `label:"allowEmpty"`
	HTTPChallenge *struct{ EntryPoint string } `label:"allowEmpty"`
	TLSChallenge  *struct{}                    `label:"allowEmpty"`
	DNSChallenge  *DNSChallenge                `label:"allowEmpty"`
}

// SetDefaults sets Traefik's defaults.
func (a *ACME) SetDefaults() { a.Storage, a.KeyType = "acme.json", "RSA4096" }

// DNSChallenge proves a name by a TXT record. Propagation has the later names of the two options before it.
type DNSChallenge struct {
	Provider                string
	Resolvers               []string
	DelayBeforeCheck        types.Duration
	DisablePropagationCheck bool
	Propagation             struct {
		DelayBeforeChecks types.Duration
		DisableChecks     bool
	} `label:"allowEmpty"`
}

// ServersTransport is how Traefik dials the HTTP services that name no transport.
type ServersTransport struct {
	Verification
	ForwardingTimeouts struct{ DialTimeout, ResponseHeaderTimeout, IdleConnTimeout *types.Duration } `label:"allowEmpty"`
}

// TCPServersTransport is the same for TCP services.
type TCPServersTransport struct {
	DialTimeout *types.Duration
	TLS         Verification `label:"allowEmpty"`
}

// Verification is how a service's certificate is checked. Each of RootCAs is a path or PEM.
type Verification struct {
	InsecureSkipVerify bool
	RootCAs            []string
}

// Core has the syntax of rules.
type Core struct{ DefaultRuleSyntax string }

// API is Traefik's own API and dashboard.
type API struct{ Insecure bool }

// Internal is where one of Traefik's own pages is served.
type Internal struct {
	EntryPoint    string
	ManualRouting bool
}

// SetDefaults sets Traefik's defaults.
func (i *Internal) SetDefaults() { i.EntryPoint = InternalEntryPoint }

// RoutedOn reports whether the page is on, and Traefik adds a router for it to an entry point.
func (i *Internal) RoutedOn(entryPoint string) bool {
	return i != nil && !i.ManualRouting && i.EntryPoint == entryPoint
}

// Log is Traefik's own log.
type Log struct{ Level, Format string }

// AccessLog is the log of requests.
type AccessLog struct{ FilePath, Format string }

// Metrics has the exporters of metrics.
type Metrics struct {
	Prometheus *Internal `label:"allowEmpty"`
}

// Tracing is where spans go.
type Tracing struct {
	ServiceName string
	SampleRate  float64
	OTLP        struct {
		GRPC *Collector `label:"allowEmpty"`
	} `label:"allowEmpty"`
}

// SetDefaults sets Traefik's defaults.
func (t *Tracing) SetDefaults() { t.ServiceName, t.SampleRate = "traefik", 1 }

// Collector is an OpenTelemetry collector's gRPC port.
type Collector struct {
	Endpoint string
	Insecure bool
}

// SetDefaults sets Traefik's defaults.
func (c *Collector) SetDefaults() { c.Endpoint = "localhost:4317" }
