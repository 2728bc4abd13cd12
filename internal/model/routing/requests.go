package routing

import (
	"cmp"
	"regexp"
)

// AllowHosts answers 500, as Traefik does, unless a header names one of the hosts, with its port if the request has one.
type AllowHosts struct {
	Hosts []string
	// Forwarded tests X-Forwarded-Host in place of Host.
	Forwarded bool
}

// ValidateStep implements [Step].
func (s AllowHosts) ValidateStep() error {
	return cmp.Or(Ensure(0 < len(s.Hosts) && len(s.Hosts) <= MaxConditions, "it needs from 1 to %d hosts", MaxConditions),
		each(s.Hosts, validateAuthority))
}

// DenyEscapes answers 400 to a path that has any of these escapes, in either case.
type DenyEscapes struct {
	// Escapes are such as %2F.
	Escapes []string
}

var oneEscape = regexp.MustCompile(`^%[0-9A-F]{2}$`)

// ValidateStep implements [Step].
func (s DenyEscapes) ValidateStep() error {
	return cmp.Or(Ensure(len(s.Escapes) > 0, "it names no escape"), each(s.Escapes, func(escape string) error {
		return Ensure(oneEscape.MatchString(escape), "%.40q is not an escape such as %%2F", escape)
	}))
}

// DenyLoop marks a request with a header, and answers 400 to one that has that mark already.
type DenyLoop struct{ Header, Mark string }

// ValidateStep implements [Step].
func (s DenyLoop) ValidateStep() error {
	return cmp.Or(ValidateHeaderName(s.Header), Ensure(plainMark.MatchString(s.Mark), "%.40q is not a mark of letters and digits", s.Mark))
}

var plainMark = regexp.MustCompile(`^[0-9a-z]+$`)

// SkipAccessLog keeps requests out of the fleet's access log.
type SkipAccessLog struct{}

// ValidateStep implements [Step].
func (SkipAccessLog) ValidateStep() error { return nil }

// GRPCWeb translates browsers' gRPC-Web requests into gRPC, and lets other requests pass.
type GRPCWeb struct{}

// ValidateStep implements [Step].
func (GRPCWeb) ValidateStep() error { return nil }

// grpcWebBranches takes a step only for gRPC-Web requests and their preflights.
func grpcWebBranches(step Step, path PathEdit) []branch {
	return []branch{
		{when: Match{HeaderMatches("content-type", "^application/grpc-web")}, path: path, step: step},
		{when: Match{HeaderMatches("access-control-request-headers", "(?i)x-grpc-web")}, path: path, step: step},
	}
}
