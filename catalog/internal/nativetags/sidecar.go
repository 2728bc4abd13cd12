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
	// PortLabel is that of the inbound port, if the tags name it by a label.
	PortLabel string
}

// Any reports whether the tags ask for a sidecar at all.
func (n SidecarNeeds) Any() bool { return n.Inbound || n.Upstreams }

// ReadSidecarNeeds reads what some tags ask of a sidecar.
func ReadSidecarNeeds(words []string) (needs SidecarNeeds) {
	for _, t := range split(words) {
		if t.identity == sidecarPortKey {
			port, _ := address.ParsePort(t.value) // A bad value has no label, and is reported once it is registered.
			needs.Inbound, needs.PortLabel = true, port.Label
		}
		needs.Upstreams = needs.Upstreams || strings.HasPrefix(t.identity, upstreamPrefix)
	}
	return needs
}

// SidecarTagsLost returns those of an instance's tags that shape its sidecar, and whose keys its canary's tags lack. It returns
// none if the instance has no sidecar.
func SidecarTagsLost(words, canaryWords []string) (lost []string) {
	if !ReadSidecarNeeds(words).Any() {
		return nil
	}
	canary := split(canaryWords)
	for _, t := range split(words) {
		shapes := strings.HasPrefix(t.identity, "sidecar.") || strings.HasPrefix(t.identity, upstreamPrefix) ||
			slices.Contains([]string{"allow", "protocol", "port", "address_mode"}, t.identity)
		if shapes && !slices.ContainsFunc(canary, func(own tag) bool { return own.identity == t.identity }) {
			lost = append(lost, t.text)
		}
	}
	return lost
}
