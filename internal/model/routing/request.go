package routing

import "net/netip"

// Request is a request that muster explain is asked about, as a gateway's filters see it.
type Request struct {
	Scheme, Method, Authority, Path string
	// Query is empty, or starts with its question mark.
	Query string
	// Headers are by their names in lower case.
	Headers map[string][]string
	// Peer is the socket's address, and Client the one that trusted proxies name.
	Peer, Client netip.Addr
	// SentFor is X-Forwarded-For as it came to the gateway.
	SentFor []string
	// Answered says that the request's route answers it, and does not forward it.
	Answered bool
}

// Target returns the path with the query.
func (r Request) Target() string { return r.Path + r.Query }

// Header returns the values of a header, whose name is in lower case.
func (r Request) Header(name string) []string {
	if name == "host" || name == ":authority" {
		return []string{r.Authority}
	}
	return r.Headers[name]
}

// Prediction is what a step does with a [Request]. The zero value lets it pass.
type Prediction struct {
	// Status is that of the step's own answer, and 0 if the request passes. Reason is a clause that says why.
	Status           int
	Location, Reason string
	// Assumption is a sentence on what only Envoy can know, and is taken for granted.
	Assumption string
	// ByClient says that another client might fare otherwise.
	ByClient bool
}

// ForwardedHeaders are those in which proxies say where a request came from. A gateway takes them
// only from a proxy that it trusts.
var ForwardedHeaders = []string{
	"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "x-forwarded-server", "x-forwarded-prefix",
	"x-forwarded-uri", "x-forwarded-method", "x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-info", "x-real-ip",
}
