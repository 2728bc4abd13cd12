// Package e2e tests the built binary from outside, against real Envoy and Consul.
package e2e
