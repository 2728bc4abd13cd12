// Package routespec is Muster's own vocabulary for gateway routes. The configuration file and the
// native tags fill the same structs, which compile to the model of package routing.
//
// A field's yaml tag is its key. Its role and on tags are the [Role] and the [Kinds] of that key and
// of those below it. The keys of HTTP filters are no fields: package filters adds them, by [Register].
package routespec

import (
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// Route asks for an HTTP route, a TCP route or both.
type Route struct {
	Host        []Host           `yaml:"host" role:"ask" on:"http"`
	HostRegex   Regex            `yaml:"host_regex" role:"ask" on:"http"`
	Path        Prefix           `yaml:"path" role:"ask" on:"http"`
	PathExact   Path             `yaml:"path_exact" role:"ask" on:"http"`
	PathRegex   Regex            `yaml:"path_regex" role:"ask" on:"http"`
	Method      []string         `yaml:"method" role:"place" on:"http"`
	Header      map[string]Text  `yaml:"header" role:"place" on:"http"`
	HeaderRegex map[string]Regex `yaml:"header_regex" role:"place" on:"http"`
	Query       map[string]Text  `yaml:"query" role:"place" on:"http"`
	QueryRegex  map[string]Regex `yaml:"query_regex" role:"place" on:"http"`
	ClientIP    []Range          `yaml:"client_ip" role:"place"`
	TLSOnly     bool             `yaml:"tls_only" role:"place" on:"http"`
	PlainOnly   bool             `yaml:"plain_only" role:"place" on:"http"`

	TCPPort     Port     `yaml:"tcp_port" role:"ask" on:"tcp"`
	TCPListener []string `yaml:"tcp_listener" role:"ask" on:"tcp"`
	SNI         []Host   `yaml:"sni" role:"ask" on:"tcp"`
	UDPListener []string `yaml:"udp_listener" role:"ask" on:"tcp"`
	TCPTLS      TCPTLS   `yaml:"tcp_tls" role:"place" on:"tcp"`

	// Gateway is only a tag. In the file, a route is listed under its fleet.
	Gateway  []string `tag:"gateway" role:"place"`
	Listener []string `yaml:"listener" role:"place" on:"http"`
	Priority int32    `yaml:"priority" role:"place"`
	ACME     Text     `yaml:"acme" role:"tune"`

	Steps
	Upstream
	Split []Share `yaml:"split" role:"edit"`
}

// Steps are what a route, or a middleware of the configuration file, does with a request.
type Steps struct {
	Middlewares []string `yaml:"middlewares" role:"guard"`
	Registered  Registered

	RedirectToHTTPS  HTTPSRedirect `yaml:"redirect_to_https" role:"edit" on:"http"`
	Redirect         *Redirect     `yaml:"redirect" role:"edit" on:"http"`
	Respond          *Respond      `yaml:"respond" role:"edit" on:"http"`
	StripPrefix      StripPrefix   `yaml:"strip_prefix" role:"edit" on:"http"`
	ReplacePath      Text          `yaml:"replace_path" role:"edit" on:"http"`
	ReplacePathRegex Regex         `yaml:"replace_path_regex" role:"edit" on:"http"`
	AddPrefix        Prefix        `yaml:"add_prefix" role:"edit" on:"http"`
	RewriteHost      Text          `yaml:"rewrite_host" role:"edit" on:"http"`
	RequestHeaders   *Headers      `yaml:"request_headers" role:"edit" on:"http"`
	ResponseHeaders  *Headers      `yaml:"response_headers" role:"edit" on:"http"`

	Timeout     time.Duration  `yaml:"timeout" role:"tune" on:"http"`
	IdleTimeout time.Duration  `yaml:"idle_timeout" role:"tune" on:"http"`
	Retry       *routing.Retry `yaml:"retry" role:"tune" on:"http"`
	MaxRequests uint32         `yaml:"max_requests" role:"tune" on:"http"`
}

// Upstream is how a route speaks to instances.
type Upstream struct {
	Protocol             catalog.Protocol `yaml:"upstream_protocol" role:"edit" on:"http"`
	TLS                  UpstreamTLS      `yaml:"upstream_tls" role:"edit"`
	ServerName           Text             `yaml:"upstream_server_name" role:"edit"`
	ProxyProtocol        uint8            `yaml:"upstream_proxy_protocol" role:"edit"`
	RewriteHostToAddress bool             `yaml:"rewrite_host_to_address" role:"edit" on:"http"`

	Balance            Balance            `yaml:"balance" role:"tune"`
	Prefer             routing.Preference `yaml:"prefer" role:"tune"`
	ConnectTimeout     time.Duration      `yaml:"connect_timeout" role:"tune"`
	MaxConnections     uint32             `yaml:"max_connections" role:"tune"`
	MaxPendingRequests uint32             `yaml:"max_pending_requests" role:"tune" on:"http"`
	Eject              *routing.Ejection  `yaml:"eject" role:"tune"`
}

// Redirect answers every request, or with Regex those whose URL it matches.
type Redirect struct {
	To     Text   `yaml:"to"`
	Regex  Regex  `yaml:"regex"`
	Status uint16 `yaml:"status"`
}

// Respond answers every request.
type Respond struct {
	Status uint16 `yaml:"status"`
	Body   string `yaml:"body"`
}

// Headers changes those of a request or of a response.
type Headers struct {
	Set    map[string]Text `yaml:"set"`
	Remove []string        `yaml:"remove"`
}
