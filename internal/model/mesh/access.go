package mesh

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/choice"
)

// Policy is the verdict on a caller that no rule is about. The zero value means that it is not known.
type Policy string

// The policies.
const (
	Allow Policy = "allow"
	Deny  Policy = "deny"
)

// UnmarshalText reads a policy.
func (p *Policy) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "a policy", Allow, Deny)
}

// Anyone stands for every service, as the source or the destination of an intention.
const Anyone = "*"

// Intention says whether one service may call another.
type Intention struct {
	Source string
	// Allows is the verdict of an intention that has no permissions.
	Allows bool
	// Permissions are tried in order. The default policy holds for a request that meets none.
	Permissions []Permission
	// Tokens, if there are any, limit what it allows to the HTTP requests that meet one of them.
	Tokens []TokenRule
}

// Permission is a verdict on some HTTP requests.
type Permission struct {
	// Rule is about the path, the method and headers.
	Rule   routing.Rule
	Allows bool
	// Tokens are as in [Intention]. A request that meets the rule and none of them is denied.
	Tokens []TokenRule
}

// Access is what Consul says of its certificates and of who may call whom.
type Access struct {
	Trust Trust
	// Known is false until the intentions have been read with the right to see them all.
	Known   bool
	Default Policy
	// DefaultProblem says why Default may not be Consul's. It does not count where the operator has set one.
	DefaultProblem *catalog.Problem
	// Intentions are by the name of their destination, in lower case since Consul ignores its case.
	// Each list is sorted by source.
	Intentions map[string][]Intention
	// Index is Consul's for the intentions. Saved, it shows a fall that came while Muster was stopped.
	Index uint64
	// Suspect is as in [catalog.Update], for the intentions that the last Access had and this one lacks.
	Suspect  string
	Problems []catalog.Problem
}

// Sink takes a source's news of the mesh. The watcher's sinks implement it beside [catalog.Sink]. A source
// calls each method before its first complete update, and then whenever there is news.
type Sink interface {
	UpdateAccess(*Access)
	UpdateTraffic(*Traffic)
}

// Memory is a sink that may know what its source reported before a restart.
type Memory interface {
	// LastAccess returns that report, or nil.
	LastAccess() *Access
}
