package routing

// ACME is what a route says about ordering certificates for it. The zero value leaves that to its listener.
type ACME struct {
	// Resolver names the one to order from.
	Resolver string
	// Off says that nothing is ordered, whatever the listener's default.
	Off bool
	// Certificates has the sorted names of each certificate to order, in place of one for each of the route's hosts.
	Certificates [][]string
}

// FirstResolver stands for the first of a fleet's resolvers. No resolver can have this name.
const FirstResolver = "true"

// MaxCertificateNames is as many names as Let's Encrypt puts in one certificate.
const MaxCertificateNames = 100

// ChallengePath matches the path of an HTTP-01 challenge. Its token is in base64url.
const ChallengePath = `^/\.well-known/acme-challenge/[A-Za-z0-9_-]+$`
