package fleet

import (
	"time"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// DefaultTransport has the settings of Traefik's static serversTransport, for the services that name no other. Its yaml
// tags are the keys of the configuration file.
type DefaultTransport struct {
	DefaultTCPTransport
	ResponseHeaderTimeout time.Duration `yaml:"response_header_timeout"`
	IdleTimeout           time.Duration `yaml:"idle_timeout"`
}

// DefaultTCPTransport is the same for Traefik's tcpServersTransport.
type DefaultTCPTransport struct {
	InsecureSkipVerify bool `yaml:"insecure_skip_verify"`
	// RootCAs are each a path or PEM, as in Traefik's files.
	RootCAs     []string      `yaml:"root_cas"`
	DialTimeout time.Duration `yaml:"dial_timeout"`
}

// TraefikFiles is what the files of Traefik's file provider hold, before the dialect has read it. It is immutable.
type TraefikFiles struct {
	// Documents are in order of precedence.
	Documents []TraefikDocument
	// Named has the content of the files that they name, and of the PEM that they hold in place of a name, by the value as
	// it is written. It lacks a file that could not be read.
	Named map[string]File
}

// TraefikDocument is one file of the provider.
type TraefikDocument struct {
	Path string
	Root *yamlfile.Tree
}

// TraefikDefinitions are what tags may name as NAME@file, besides the fleet's middlewares. Each is under its name as a
// backend would have it: a TCP service's starts with "tcp.".
type TraefikDefinitions struct {
	Services map[string]TraefikService
	// Transports has the default ones under "default@internal".
	Transports map[string]TraefikTransport
	// TCPMiddlewares are the names of those that are for TCP.
	TCPMiddlewares []string
	// Malformed lists the keys for which Traefik would refuse the files.
	Malformed []string
}

// TraefikService is what becomes of the traffic that a router gives to a service.
type TraefikService struct {
	// Steps follow the router's own. If there is no destination, they end in an answer.
	Steps []routing.Step
	To    []routing.Destination
	// Cases, if there are any, take the place of both for a router. They are for a service that treats its parts differently.
	Cases []TraefikCase
}

// TraefikCase is what becomes of some of a service's requests. The first case that holds counts.
type TraefikCase struct {
	When  routing.Match
	Steps []routing.Step
	To    []routing.Destination
}

// TraefikTransport is a servers transport.
type TraefikTransport struct {
	// TLS is for the servers that speak it, and so does not say whether one does.
	TLS                                                routing.UpstreamTLS
	ConnectTimeout, IdleTimeout, ResponseHeaderTimeout time.Duration
	ProxyProtocol                                      uint8
	DisableHTTP2                                       bool
	// FailedKey is a key that cannot be honoured, if there is one. No server may then be dialled with it.
	FailedKey string
}
