// Package e2e tests the built binary from outside, against real Envoy, Consul and Nomad.
package e2e
