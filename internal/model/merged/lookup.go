package merged

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
)

// ErrNotRegistered means that no sidecar answers to an identity, at least not yet.
var ErrNotRegistered = errors.New("not registered")

// Alias is a key under which a sidecar can be found, such as its proxy ID on its node.
type Alias struct {
	kind aliasKind
	word string
	// At most one of these confines the alias. With neither, it holds everywhere.
	node, allocation string
}

type aliasKind uint8

const (
	byProxyID aliasKind = iota
	byInstanceID
	byService
	// These two have no word, and pick among the sidecars of an allocation.
	byHavingListeners
	byExisting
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
	if s.Allocation != "" {
		in := func(kind aliasKind, word string) Alias {
			return Alias{kind: kind, word: word, allocation: s.Allocation}
		}
		aliases = append(aliases, in(byService, s.Service.Name), in(byService, s.Service.Namespace+"/"+s.Service.Name), in(byExisting, ""))
		if s.HasListeners() {
			aliases = append(aliases, in(byHavingListeners, ""))
		}
	}
	return aliases
}

// keyed is a [SidecarKey], or whatever embeds one.
type keyed interface{ key() SidecarKey }

func (k SidecarKey) key() SidecarKey { return k }

// FindSidecar resolves an identity, given the sidecars that answer to each alias.
func FindSidecar[S keyed](identity catalog.ProxyIdentity, answering func(Alias) []S) (none S, _ error) {
	asked, attempts := aliasesFor(identity)
	remedy := "--proxy-id and --node"
	if identity.Allocation != "" && identity.SidecarFor == "" {
		remedy = "--sidecar-for"
	}
	for _, alias := range attempts {
		switch found := answering(alias); len(found) {
		case 0:
		case 1:
			return found[0], nil
		default:
			return none, fmt.Errorf("%s is ambiguous: it could be %s; name one with %s", asked, describe(found), remedy)
		}
	}
	return none, fmt.Errorf("%s is %w", asked, ErrNotRegistered)
}

// Candidates lists every sidecar that an identity could mean, were it not for the others.
func Candidates[S keyed](identity catalog.ProxyIdentity, answering func(Alias) []S) (found []S) {
	_, attempts := aliasesFor(identity)
	for _, alias := range attempts {
		found = append(found, answering(alias)...)
	}
	return found
}

// aliasesFor describes an identity, and lists the aliases that it may mean, best first.
func aliasesFor(identity catalog.ProxyIdentity) (asked string, attempts []Alias) {
	word, node, allocation := identity.SidecarFor, identity.Node, identity.Allocation
	switch {
	case allocation != "" && word != "":
		// A service's name must not be looked for elsewhere: it would find another allocation's sidecar.
		return fmt.Sprintf("service %q in allocation %s", word, allocation),
			[]Alias{{kind: byService, word: word, allocation: allocation}, {kind: byInstanceID, word: word, node: node}}
	case allocation != "" && identity.ID == "":
		return "the service of allocation " + allocation, []Alias{{kind: byHavingListeners, allocation: allocation}, {kind: byExisting, allocation: allocation}}
	case word != "":
		asked = fmt.Sprintf("instance or service %q", word)
		attempts = []Alias{{kind: byInstanceID, word: word, node: node}, {kind: byService, word: catalog.ParseServiceName(word, "").String(), node: node}}
	default:
		asked, attempts = fmt.Sprintf("proxy ID %q", identity.ID), []Alias{{kind: byProxyID, word: identity.ID, node: node}}
	}
	if node != "" {
		asked += fmt.Sprintf(" on node %q", node)
	}
	return asked, attempts
}

func describe[S keyed](sidecars []S) string {
	const shown = 5
	keys := lists.Map(sidecars, S.key)
	slices.SortFunc(keys, func(a, b SidecarKey) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ProxyID, b.ProxyID), CompareNames(a.Service, b.Service))
	})
	choices := lists.Map(keys[:min(shown, len(keys))], func(key SidecarKey) string {
		return fmt.Sprintf("%q of service %s on node %q", key.ProxyID, key.Service, key.Node)
	})
	if len(keys) > shown {
		choices = append(choices, fmt.Sprintf("%d more", len(keys)-shown))
	}
	return strings.Join(choices, " or ")
}
