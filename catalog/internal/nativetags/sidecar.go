package nativetags

import (
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
)

const sidecarPortKey = "sidecar.port"

// SidecarNeeds is what tags ask of a sidecar. It goes by their keys, so it also holds for a job's tags, whose values may still
// have variables.
type SidecarNeeds struct {
	Inbound, Upstreams bool
	// Port is the inbound port as it is written, and PortLabel the same if that is a label.
	Port, PortLabel string
}

// Any reports whether the tags ask for a sidecar at all.
func (n SidecarNeeds) Any() bool { return n.Inbound || n.Upstreams }

// ReadSidecarNeeds reads what some tags ask of a sidecar.
func ReadSidecarNeeds(words []string) (needs SidecarNeeds) {
	for _, t := range split(words) {
		if t.identity == sidecarPortKey {
			port, _ := address.ParsePort(t.value) // A bad value has no label, and is reported once it is registered.
			needs.Inbound, needs.Port, needs.PortLabel = true, t.value, port.Label
		}
		needs.Upstreams = needs.Upstreams || strings.HasPrefix(t.identity, upstreamPrefix)
	}
	return needs
}

// SidecarTagsLost returns those of some tags that shape a sidecar, and whose keys other tags lack, such as a canary's. It
// returns none if the first ask for no sidecar.
func SidecarTagsLost(words, otherWords []string) (lost []string) {
	if !ReadSidecarNeeds(words).Any() {
		return nil
	}
	others := split(otherWords)
	for _, t := range split(words) {
		shapes := strings.HasPrefix(t.identity, "sidecar.") || strings.HasPrefix(t.identity, upstreamPrefix) ||
			slices.Contains([]string{"allow", "protocol", "port", "address_mode"}, t.identity)
		if shapes && !slices.ContainsFunc(others, func(own tag) bool { return own.identity == t.identity }) {
			lost = append(lost, t.text)
		}
	}
	return lost
}
