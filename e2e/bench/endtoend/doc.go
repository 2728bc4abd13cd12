// Package endtoend times a change from the call that registers it to the first answer through a
// gateway: Muster with Envoy, and Traefik, on real Consul and on real Nomad.
package endtoend
