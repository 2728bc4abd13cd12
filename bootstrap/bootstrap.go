// Package bootstrap writes what an Envoy needs to start: its bootstrap and its command line.
// It is pure, and needs no running server.
package bootstrap

import "github.com/muster/muster/internal/envoyconf/bootstrap"

type (
	// Options describe one proxy. Identity and Servers are required.
	Options = bootstrap.Options
	// TLS names the files with which a proxy connects to the servers.
	TLS = bootstrap.TLS
	// Launch is how Envoy is started. Its method Args returns the command line.
	Launch = bootstrap.Launch
	// Plan is all that it takes to start one Envoy.
	Plan = bootstrap.Plan
)

// New works out a proxy's launch settings and its bootstrap.
func New(options Options) (*Plan, error) { return bootstrap.New(options) }
