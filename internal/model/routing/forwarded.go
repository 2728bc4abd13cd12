package routing

// ForwardedHeaders are those in which proxies say where a request came from. A gateway takes them
// only from a proxy that it trusts.
var ForwardedHeaders = []string{
	"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "x-forwarded-server", "x-forwarded-prefix",
	"x-forwarded-uri", "x-forwarded-method", "x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-info", "x-real-ip",
}
