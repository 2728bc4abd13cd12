package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// These are the answers that end a credential. Any other error from a catalog is an outage.
var (
	ErrUnknownToken = errors.New("no such token in Consul")
	ErrNoACLs       = errors.New("ACLs are off in Consul")
	ErrForeignToken = errors.New("the token is not of Consul's default namespace and partition")
)

// ErrProbablyNoACLs comes with an outage of a Consul for which Muster has no token itself.
var ErrProbablyNoACLs = errors.New("it is not known whether Consul's ACLs are on, and Muster has no token")

// Consul checks tokens and their rights. It is safe for concurrent use, and is never given an empty token.
type Consul interface {
	Name() string
	HasACLs(ctx context.Context) (bool, error)
	// Accessor returns the public name of a token.
	Accessor(ctx context.Context, token string) (string, error)
	MayWrite(ctx context.Context, token string, resource Resource) (bool, error)
}

// Nomad confirms workload identities. It is safe for concurrent use.
type Nomad interface {
	Name() string
	// SigningKeys returns a JSON Web Key Set.
	SigningKeys(ctx context.Context) ([]byte, error)
	// Runs reports whether tasks of an allocation may still be running.
	Runs(ctx context.Context, namespace, allocation string) (bool, error)
}

// Resource is something that Consul's ACL rules are about.
type Resource struct {
	// Type is "service" or "key".
	Type, Name string
	// AndReadAll says that the right to write it counts only beside the right to read services of any name.
	AndReadAll bool
}

// rights says what a token needs for the resource.
func (r Resource) rights() string {
	if r.AndReadAll {
		return fmt.Sprintf(`%s:write on %q, or the read of service_prefix "" that a mesh gateway needs too`, r.Type, r.Name)
	}
	return fmt.Sprintf("%s:write on %q", r.Type, r.Name)
}

// UnmarshalText reads service:NAME or key:PATH.
func (r *Resource) UnmarshalText(text []byte) error {
	r.Type, r.Name, _ = strings.Cut(string(text), ":")
	if r.Type != "service" && r.Type != "key" || r.Name == "" {
		return fmt.Errorf("%q is not service:NAME or key:PATH", text)
	}
	return nil
}
