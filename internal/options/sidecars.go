package options

import "github.com/muster/muster/internal/model/mesh"

// Sidecars are the settings of all sidecars that only Muster's configuration file gives. The zero value is the defaults.
type Sidecars struct{ settings *mesh.Sidecars }

// SidecarsOf returns the option with these settings, which may be nil.
func SidecarsOf(settings *mesh.Sidecars) Sidecars { return Sidecars{settings} }

// SettingsOf returns what [SidecarsOf] was given.
func SettingsOf(sidecars Sidecars) *mesh.Sidecars { return sidecars.settings }
