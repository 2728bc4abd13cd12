package assemble

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

const (
	noAuthorityReason = "its sidecar needs a certificate, and there is no authority to sign one"
	noAuthorityFix    = "make one with muster ca init and pass --ca-dir, turn Connect on in Consul, or pass --mesh plaintext on a trusted network"
)

// inMesh reports whether the instance is dialled only by peers of the mesh.
func (m member) inMesh() bool { return m.hasInboundSidecar() || m.ConnectNative }

func (m member) inConnect() bool { return m.proxy != nil || m.ConnectNative }

// authority returns the certificate authority that signs an instance's leaf, or "" if there is none.
func (a *assembly) authority(m member) mesh.Authority {
	switch {
	case a.PlaintextMesh:
		return ""
	case a.ConsulCA && (m.inConnect() || !a.BuiltInCA):
		return mesh.Consul
	case a.BuiltInCA && !m.ConnectNative:
		return mesh.BuiltIn
	}
	return ""
}

// addIdentities lists the identities that the service's instances may have. The list depends on the source and not on
// the instances, so that no instance changes a sidecar's cluster. Only its order does, so that gateways depend on
// Consul's authority no more than they must.
func (a *assembly) addIdentities() {
	for _, m := range []member{{Instance: &catalog.Instance{ConnectNative: true}}, {Instance: &catalog.Instance{}}} {
		if authority := a.authority(m); authority != "" {
			a.result.Identities = appendNew(a.result.Identities, mesh.ServiceIdentity(authority, a.Source, a.Service.Name))
		}
	}
	slices.SortStableFunc(a.result.Identities, func(x, y mesh.Identity) int {
		if a.meshedByTags {
			return cmp.Compare(x.Authority, y.Authority)
		}
		return cmp.Compare(y.Authority, x.Authority)
	})
}

// isUnenforceable reports whether the service has an allow list that nothing enforces for this instance.
func (a *assembly) isUnenforceable(m member) bool {
	return a.restricted && (a.PlaintextMesh || !m.hasInboundSidecar())
}

// whyNotInMesh says why an instance that is in the mesh cannot be dialled, if that is so.
func (a *assembly) whyNotInMesh(m member) string {
	switch {
	case a.isUnenforceable(m):
		return merged.Unenforceable
	case m.ConnectNative && a.PlaintextMesh:
		return "it speaks the mesh's mTLS itself, which --mesh plaintext turns off"
	case m.inMesh() && !a.PlaintextMesh && a.authority(m) == "":
		return noAuthorityReason
	}
	return ""
}

// allowLists returns the muster.allow lists of an instance and of its proxy, whose other tags mean nothing.
func (a *assembly) allowLists(m member) (lists [][]catalog.ServiceName) {
	all := []*nativetags.Settings{m.settings}
	if m.proxy != nil {
		all = append(all, nativetags.Parse(m.proxy.Tags, a.Service.Name.Namespace))
	}
	for _, settings := range all {
		if settings.Restricted {
			lists = append(lists, settings.Allow)
		}
	}
	return lists
}

// agreeOnCallers finds the callers that every allow list admits. Instances with no list of their own admit only those.
func (a *assembly) agreeOnCallers(parts []*assembly) {
	var lists [][]catalog.ServiceName
	for _, part := range parts {
		for _, m := range part.membersOrDefault() {
			lists = append(lists, part.allowLists(m)...)
		}
	}
	a.restricted, a.allowedByAll = len(lists) > 0, inAll(lists)
}

// inAll returns the callers that every list admits, sorted.
func inAll(lists [][]catalog.ServiceName) (common []catalog.ServiceName) {
	for _, caller := range slices.Concat(lists...) {
		anyone := catalog.ServiceName{Namespace: caller.Namespace, Name: mesh.Anyone}
		if !slices.ContainsFunc(lists, func(list []catalog.ServiceName) bool {
			return !slices.Contains(list, caller) && !slices.Contains(list, anyone)
		}) {
			common = append(common, caller)
		}
	}
	slices.SortFunc(common, merged.CompareNames)
	return slices.Compact(common)
}

func (a *assembly) callers(m member) merged.Callers {
	if refusal := a.inboundRefusal(m.proxy); refusal != "" {
		return merged.Callers{Listed: true, Refusal: refusal}
	}
	callers := merged.Callers{ByIntentions: a.HasIntentions, Listed: a.restricted, List: a.allowedByAll}
	if own := a.allowLists(m); len(own) > 0 {
		callers.List = inAll(own)
	}
	return callers
}
