package consul

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/model/mesh"
)

// meshConfig maps the mesh entry. In place of a value that is not known it puts the strictest one.
func (r reporter) meshConfig(entry *wireConfigEntry) mesh.Config {
	incoming := cmp.Or(entry.HTTP.Incoming, &api.MeshDirectionalHTTPConfig{})
	normalization := cmp.Or(incoming.RequestNormalization, &api.RequestNormalizationMeshConfig{})
	return mesh.Config{
		Incoming:             r.tlsParameters(entry.TLS.Incoming),
		Outgoing:             r.tlsParameters(entry.TLS.Outgoing),
		MeshDestinationsOnly: entry.TransparentProxy.MeshDestinationsOnly,
		HTTP: mesh.InboundHTTP{
			SanitizeClientCert:    entry.HTTP.SanitizeXForwardedClientCert,
			SkipPathNormalization: normalization.InsecureDisablePathNormalization,
			MergeSlashes:          normalization.MergeSlashes,
			EscapedSlashesAction: r.action("PathWithEscapedSlashesAction", normalization.PathWithEscapedSlashesAction,
				"KEEP_UNCHANGED", "UNESCAPE_AND_REDIRECT", "UNESCAPE_AND_FORWARD"),
			UnderscoresAction: r.action("HeadersWithUnderscoresAction", normalization.HeadersWithUnderscoresAction, "ALLOW", "DROP_HEADER"),
		},
	}
}

// action returns one of Envoy's actions on an odd request, or REJECT_REQUEST in place of one that is not known.
func (r reporter) action(field, action string, known ...string) string {
	const reject = "REJECT_REQUEST"
	switch {
	case action == "" || action == "IMPLEMENTATION_SPECIFIC_DEFAULT":
		return ""
	case action == reject || slices.Contains(known, action):
		return action
	}
	r.problem(fmt.Sprintf("%s %.60q is not known", field, action), "choose another; until then such requests are rejected")
	return reject
}

var tlsVersions = map[string]uint16{
	"": 0, "TLS_AUTO": 0, "TLSv1_0": tls.VersionTLS10, "TLSv1_1": tls.VersionTLS11, "TLSv1_2": tls.VersionTLS12, "TLSv1_3": tls.VersionTLS13,
}

// cipherSuites has OpenSSL's name, which Envoy uses, for each suite that Consul accepts.
var cipherSuites = map[string]string{
	"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA":          "ECDHE-ECDSA-AES128-SHA",
	"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256":       "ECDHE-ECDSA-AES128-GCM-SHA256",
	"TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA":          "ECDHE-ECDSA-AES256-SHA",
	"TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384":       "ECDHE-ECDSA-AES256-GCM-SHA384",
	"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256": "ECDHE-ECDSA-CHACHA20-POLY1305",
	"TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA":            "ECDHE-RSA-AES128-SHA",
	"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256":         "ECDHE-RSA-AES128-GCM-SHA256",
	"TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA":            "ECDHE-RSA-AES256-SHA",
	"TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384":         "ECDHE-RSA-AES256-GCM-SHA384",
	"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256":   "ECDHE-RSA-CHACHA20-POLY1305",
	"TLS_RSA_WITH_AES_128_CBC_SHA":                  "AES128-SHA",
	"TLS_RSA_WITH_AES_128_GCM_SHA256":               "AES128-GCM-SHA256",
	"TLS_RSA_WITH_AES_256_CBC_SHA":                  "AES256-SHA",
	"TLS_RSA_WITH_AES_256_GCM_SHA384":               "AES256-GCM-SHA384",
}

// tlsParameters maps versions and cipher suites, and allows only TLS 1.3 if any is not known.
func (r reporter) tlsParameters(wire tlsSettings) mesh.TLSParameters {
	unknown := func(what, name string) mesh.TLSParameters {
		r.problem(fmt.Sprintf("%s %.60q is not known", what, name), "choose another; until then only TLS 1.3 is spoken")
		return mesh.TLSParameters{MinVersion: tls.VersionTLS13}
	}
	for _, version := range []string{wire.TLSMinVersion, wire.TLSMaxVersion} {
		if _, known := tlsVersions[version]; !known {
			return unknown("TLS version", version)
		}
	}
	var suites []string
	for _, suite := range wire.CipherSuites {
		if cipherSuites[suite] == "" {
			return unknown("cipher suite", suite)
		}
		suites = append(suites, cipherSuites[suite])
	}
	least, most := tlsVersions[wire.TLSMinVersion], tlsVersions[wire.TLSMaxVersion]
	return mesh.TLSParameters{MinVersion: least, MaxVersion: most, CipherSuites: strings.Join(suites, ":")}
}
