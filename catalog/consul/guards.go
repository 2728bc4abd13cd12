package consul

import (
	"cmp"
	"slices"

	"github.com/hashicorp/consul/api"
)

// refuseInbound denies all of a proxy's callers, for a setting that may be an access rule.
func (m *proxyMapping) refuseInbound(setting string) {
	cause := setting + " is not supported, and may be an access rule"
	m.result.InboundRefusal = cmp.Or(m.result.InboundRefusal, cause)
	m.problem(cause, "remove it, or leave this sidecar with Consul; under Muster every call to it is denied")
}

// refuseOutbound leaves a proxy without upstreams, for a setting that may be a rule on its own calls.
func (m *proxyMapping) refuseOutbound(setting string) {
	m.noUpstreams = true
	m.problem(setting+" is not supported, and may be a rule on outbound calls",
		"remove it, or leave this sidecar with Consul; under Muster it has no upstreams")
}

// refuseForGuards closes the side of the proxy that has a rule which Muster cannot apply.
func (m *proxyMapping) refuseForGuards() {
	for _, extension := range slices.Concat(m.global.EnvoyExtensions, m.own.EnvoyExtensions, m.wire.EnvoyExtensions) {
		m.refuseForExtension(extension)
	}
	if isSet(m.own.RateLimits) {
		m.refuseInbound("RateLimits of its service-defaults")
	}
	// The block may ask for limits on calls in either direction, or for a person's approval of them.
	if isSet(m.registration.entry.Service.AI) || isSet(m.instance().Service.AI) {
		m.refuseInbound("the ai block")
		m.refuseOutbound("the ai block")
	}
	for _, field := range m.wire.unknown {
		m.refuseInbound("the field Proxy." + field)
	}
	for _, entry := range []*wireConfigEntry{m.own, m.global, m.registration.entries.mesh()} {
		for _, field := range entry.unknown {
			m.refuseInbound("the field " + field + " of " + entry.subject().String())
		}
	}
}

// isHarmless reports whether an extension is optional and of a kind that cannot refuse a request.
// To be optional is not enough: Required only says what Consul does when it fails to apply one.
func (e wireExtension) isHarmless() bool {
	harmless := []string{api.BuiltinOTELAccessLoggingExtension, api.BuiltinPropertyOverrideExtension, api.BuiltinAWSLambdaExtension}
	return !e.Required && slices.Contains(harmless, e.Name)
}

// refuseForExtension closes the sides of the proxy on which an Envoy extension may refuse requests.
func (m *proxyMapping) refuseForExtension(extension wireExtension) {
	name := "Envoy extension " + extension.Name
	arguments := m.config(name, foldUpstreamKey, extension.Arguments)
	if cmp.Or(arguments.text("ProxyType"), kindConnectProxy) != kindConnectProxy {
		return
	}
	if extension.isHarmless() {
		m.ignored(true, name)
		return
	}
	outbound := cmp.Or(arguments.text("Listener"), arguments.text("ListenerType")) == "outbound"
	if outbound {
		m.refuseOutbound(name)
	}
	// Only these two are known to leave the inbound listener alone then.
	if !outbound || extension.Name != api.BuiltinLuaExtension && extension.Name != api.BuiltinWasmExtension {
		m.refuseInbound(name)
	}
}
