package xds

import (
	"cmp"
	"fmt"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// fixedFleets checks and converts the gateways of a server's options.
func fixedFleets(gateways []Gateway) (fleet.Set, error) {
	set, err := options.Fleets(gateways)
	if err != nil {
		return set, err
	}
	for i, f := range set.Fleets {
		if len(gateways[i].Dialects) > 0 {
			return set, fmt.Errorf("gateway %q has dialects, which only a watcher reads: list it in watch.Rules.Gateways", f.Name)
		}
		for _, patch := range f.Patches {
			if err := cmp.Or(gateway.CheckPatch(patch), gateway.CheckPatchTarget(f, patch)); err != nil {
				return set, fmt.Errorf("%s: %w", patch.Origin, err)
			}
		}
	}
	return set, nil
}
