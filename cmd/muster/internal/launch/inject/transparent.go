package inject

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/internal/lists"
)

// redirectSpec is a transparent_proxy block, by which Nomad redirects the TCP traffic of a whole group to its Connect sidecar.
type redirectSpec struct {
	UID                              string
	ExcludeUIDs, ExcludeInboundPorts []string
}

func (s serviceSpec) redirect() *redirectSpec { return s.Connect.SidecarService.Proxy.TransparentProxy }

// redirect returns the group's transparent_proxy block, or nil. Nomad allows only one.
func (g *group) redirect() *redirectSpec {
	return lists.Find(g.Services, func(s serviceSpec) bool { return s.redirect() != nil }).redirect()
}

// uid returns the user whose connections are not redirected.
func (r *redirectSpec) uid() string { return cmp.Or(r.UID, uidOf(launcher.EnvoyUser)) }

func uidOf(user string) string {
	uid, _, _ := strings.Cut(user, ":")
	return uid
}

// sparedUser returns the user that the group's redirect spares, or "" if there is no redirect.
func (g *group) sparedUser() string {
	if redirect := g.redirect(); redirect != nil {
		return redirect.uid() + ":" + redirect.uid()
	}
	return ""
}

// checkSpared warns if the connections of a proxy's user would go to the group's Connect sidecar.
func (g *group) checkSpared(proxy launcher.NomadProxy) {
	redirect, uid := g.redirect(), uidOf(proxy.User)
	if proxy.Driver == launcher.RawExecDriver {
		uid = "0" // Such a task has no user, and so has the client's, which must be root to make a bridge.
	}
	if redirect != nil && uid != redirect.uid() && !slices.Contains(redirect.ExcludeUIDs, uid) {
		g.warnf("its transparent_proxy block redirects the connections of user %s, as whom the proxy runs: add that to exclude_uids", uid)
	}
}

// spareInboundPorts keeps the redirect, if there is one, from taking the connections to some labelled ports of the group's proxies.
func (g *group) spareInboundPorts(labels []string) {
	redirect := g.redirect()
	if redirect == nil {
		return
	}
	spared := redirect.ExcludeInboundPorts
	for _, label := range lists.Filter(labels, func(label string) bool { return label != "" }) {
		spared = lists.AppendNew(spared, label)
	}
	if len(spared) == len(redirect.ExcludeInboundPorts) {
		return
	}
	services := get[[]object](g.fields, "Services")
	for _, service := range services {
		service.edit([]string{"Connect", "SidecarService", "Proxy", "TransparentProxy"}, func(block object) { block.set("ExcludeInboundPorts", spared) })
	}
	g.fields.set("Services", services)
}
