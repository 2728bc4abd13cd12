// Package growth measures how start-up, memory and the cost of a change grow with the catalog, and
// loads a large gateway in real Envoy.
package growth
