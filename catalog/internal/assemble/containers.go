package assemble

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
)

// isUnused reports whether no tag, route or pool asks for the service. An engine lists every container, so one that
// cannot be reached is a problem only if something leads to it. It must run after the dialects are read.
func (a *assembly) isUnused() bool {
	hasNativeTags := func(m member) bool { return !m.settings.Disabled && slices.ContainsFunc(m.Tags, nativetags.IsNative) }
	return a.pool == catalog.ServiceName{} && len(a.result.Routes)+len(a.result.Backends) == 0 && !slices.ContainsFunc(a.instances, hasNativeTags)
}

// noteNetworkDoubt reports a container that is dialled on a network which proxies may not be on. It returns the
// location with that in its reason, which is shown even where nothing asks for the service.
func (a *assembly) noteNetworkDoubt(m member, l location) location {
	if m.Container == nil || m.Container.NetworkDoubt == nil || m.settings.Disabled || m.Driver == nil || l.own.Host != m.Driver.Host {
		return l
	}
	a.reportOn(m.Instance, *m.Container.NetworkDoubt)
	l.dialled.Reason += "; " + m.Container.NetworkDoubt.Cause
	return l
}
