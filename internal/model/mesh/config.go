package mesh

// Config is what Consul's mesh entry asks of every proxy in the mesh. The zero value is the defaults.
type Config struct {
	// Incoming is for inbound listeners, and Outgoing for the clusters that lead to them.
	Incoming, Outgoing TLSParameters
	HTTP               InboundHTTP
}

// TLSParameters choose among TLS versions and cipher suites. Zero values are Muster's defaults.
type TLSParameters struct {
	// The versions are constants of crypto/tls.
	MinVersion, MaxVersion uint16
	// CipherSuites has Envoy's names, best first. Colons separate them, so that the value is comparable.
	CipherSuites string
}

// InboundHTTP is what an inbound listener does to a request before its rules see it.
type InboundHTTP struct {
	// SanitizeClientCert removes x-forwarded-client-cert, and sets none.
	SanitizeClientCert    bool
	SkipPathNormalization bool
	MergeSlashes          bool
	// The actions have Envoy's names, such as REJECT_REQUEST. An empty one changes nothing.
	EscapedSlashesAction, UnderscoresAction string
}
