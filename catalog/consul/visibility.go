package consul

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// visibility says of each service whether the token has ever been able to read its intentions.
// Where it has not, an empty list proves nothing, and so the service admits nobody.
type visibility struct{ readable, unread nameSet }

// wasReadable reports whether a service's intentions have been read. It also tries lower case, in which saved names are
// spelt.
func (v visibility) wasReadable(name string) bool {
	return !v.unread[name] && (v.readable[name] || v.readable[strings.ToLower(name)])
}

// after returns the visibility once a list has been read with a check of the asked names. The shrunk ones have lost an
// intention since the last list.
func (v visibility) after(asked, shrunk []string, hidden nameSet) visibility {
	next := visibility{readable: nameSet{}, unread: nameSet{}}
	// A service may have come during the read.
	maps.Copy(next.unread, v.unread)
	for _, name := range slices.Concat(asked, shrunk) {
		if !hidden[name] || v.wasReadable(name) || !v.unread[name] && slices.Contains(shrunk, name) {
			next.readable[name] = true
			delete(next.unread, name)
		} else {
			next.unread[name] = true
		}
	}
	return next
}

// denyUnread has the unread services deny every caller, and reports them.
func (v visibility) denyUnread(access *mesh.Access) {
	if len(v.unread) == 0 || !access.Known {
		return
	}
	intentions := make(map[string][]mesh.Intention, len(access.Intentions)+len(v.unread))
	maps.Copy(intentions, access.Intentions)
	for name := range v.unread {
		intentions[strings.ToLower(name)] = []mesh.Intention{{Source: mesh.Anyone}}
	}
	access.Intentions = intentions
	access.Problems = append(access.Problems, problem.Error(problem.Intentions(), "",
		"Muster's token has never been able to read those of "+listSome(maps.Keys(v.unread)),
		"deny the token no service's intentions; until then every caller of these services is denied"))
}

// checkNewServices checks the right to the intentions of new services, before they are served. A registration does not wake
// the list, which would otherwise pass for complete until its next read. It runs on the catalog's goroutine and connections.
func (a *accessFollower) checkNewServices(ctx context.Context, c *client, services []string) (err error) {
	defer func() { a.resumed = a.resumed && err != nil }()
	a.mu.Lock()
	services = slices.DeleteFunc(services, func(name string) bool {
		return !a.connectOn || !plainName(name) || a.visibility.readable[name] || a.visibility.unread[name]
	})
	a.mu.Unlock()
	if len(services) == 0 {
		return nil
	}
	rights := rightsCheck{client: c, hidden: nameSet{}}
	err = rights.check(ctx, slices.Clone(services))
	mostHidden := lacksRights(err)
	if err != nil && !mostHidden && !connectIsOff(err) {
		return err
	}
	a.update(func() {
		for _, name := range services {
			hidden := rights.hidden[name]
			if mostHidden {
				// At a restart these are not new, and the saved list stays in force as any last one does.
				hidden = !a.resumed
			}
			if hidden && !a.visibility.wasReadable(name) {
				a.visibility.unread[name] = true
				a.stopWaiting()
			} else {
				a.visibility.readable[name] = true
			}
		}
	})
	return nil
}
