package merged

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
)

// ErrNotRegistered means that no sidecar answers to an identity, at least not yet.
var ErrNotRegistered = errors.New("not registered")

// Alias is a word by which a sidecar can be asked for.
type Alias struct {
	kind aliasKind
	word string
	// node is empty in the alias that holds on every node.
	node string
}

type aliasKind uint8

const (
	byProxyID aliasKind = iota
	byInstanceID
	byService
)

// Aliases lists the ways to ask for a sidecar.
func (s *Sidecar) Aliases() []Alias {
	aliases := []Alias{
		{kind: byProxyID, word: s.ProxyID},
		{kind: byInstanceID, word: s.InstanceID},
		{kind: byService, word: s.Service.String()},
	}
	if s.Node != "" {
		for _, alias := range aliases {
			alias.node = s.Node
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// FindSidecar resolves an identity, given the sidecars that answer to each alias.
func FindSidecar(identity catalog.ProxyIdentity, answering func(Alias) []SidecarKey) (SidecarKey, error) {
	asked := fmt.Sprintf("proxy ID %q", identity.ID)
	attempts := []Alias{{byProxyID, identity.ID, identity.Node}}
	if identity.SidecarFor != "" {
		asked = fmt.Sprintf("instance or service %q", identity.SidecarFor)
		attempts = []Alias{
			{byInstanceID, identity.SidecarFor, identity.Node},
			{byService, catalog.ParseServiceName(identity.SidecarFor, "").String(), identity.Node},
		}
	}
	if identity.Node != "" {
		asked += fmt.Sprintf(" on node %q", identity.Node)
	}
	for _, alias := range attempts {
		switch keys := answering(alias); len(keys) {
		case 0:
		case 1:
			return keys[0], nil
		default:
			return SidecarKey{}, fmt.Errorf("%s is ambiguous: it could be %s; name one with --proxy-id and --node", asked, describe(keys))
		}
	}
	return SidecarKey{}, fmt.Errorf("%s is %w", asked, ErrNotRegistered)
}

func describe(keys []SidecarKey) string {
	const shown = 5
	keys = slices.SortedFunc(slices.Values(keys), func(a, b SidecarKey) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ProxyID, b.ProxyID), CompareNames(a.Service, b.Service))
	})
	var choices []string
	for _, key := range keys[:min(shown, len(keys))] {
		choices = append(choices, fmt.Sprintf("%q of service %s on node %q", key.ProxyID, key.Service, key.Node))
	}
	if len(keys) > shown {
		choices = append(choices, fmt.Sprintf("%d more", len(keys)-shown))
	}
	return strings.Join(choices, " or ")
}
