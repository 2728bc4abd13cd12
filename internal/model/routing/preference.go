package routing

import "github.com/muster/muster/internal/text/choice"

// Preference says which instances a proxy calls before the others. The zero value means that nobody said.
type Preference string

// The preferences.
const (
	PreferNone Preference = "none"
	PreferZone Preference = "zone"
	// PreferNode falls back on the zone for a proxy whose node has no instance that serves.
	PreferNode Preference = "node"
)

// UnmarshalText reads zone, node or none, in any case.
func (p *Preference) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "a preference", PreferZone, PreferNode, PreferNone)
}

// IsLocal reports whether the preference depends on where the proxy is.
func (p Preference) IsLocal() bool { return p == PreferZone || p == PreferNode }
