package marathon

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog/internal/nativetags"
)

// portLists are all the places where an app may declare ports. Its network mode picks one.
func (a *wireApp) portLists() [4]*[]wirePort {
	discovered := new([]wirePort)
	if a.IPAddress != nil {
		discovered = &a.IPAddress.Discovery.Ports
	}
	return [...]*[]wirePort{&a.PortDefinitions, &a.Container.PortMappings, &a.Container.Docker.PortMappings, discovered}
}

// reportUnusedLabels reports Muster's labels that the other lists have in the place of the draft's port.
// The app's own service also answers for those past its last port. One that may be an access rule
// stops the service's traffic.
func (d *draft) reportUnusedLabels() {
	for _, list := range d.app.portLists() {
		for i, declared := range *list {
			own := d.target.declared != nil && d.target.declared.index == i
			if !own && (d.idSuffix != "" || i < len(d.ports)) {
				continue
			}
			for _, tag := range tagsOf(declared.Labels) {
				if !nativetags.IsNative(tag) || slices.Contains(d.tags, tag) {
					continue
				}
				key, _ := cutTag(tag)
				err := fmt.Errorf("label %q is in a list of ports that the app's network mode does not use", key)
				if nativetags.Restricts(tag) {
					d.labelErr = cmp.Or(d.labelErr, err)
				} else {
					d.report(err.Error(), "move it to the list that is used, or to the app; until then it is ignored")
				}
			}
		}
	}
}
