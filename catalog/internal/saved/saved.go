// Package saved is the format of the saved catalog.
//
// Every later release must open it. Fields are matched by name, here and in all the types that
// these refer to: one may be added, but renaming or removing one needs a new version and a migration.
package saved

import (
	"encoding/gob"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// State is what the sources reported, not what was made of it, so that the rules and the release
// that load it may be other ones.
type State struct {
	Sources []Source
	// Services is what the past adds to that.
	Services map[catalog.ServiceName]Past
	// Hosts has the last answer for each host name, since Consul is often the DNS server too.
	Hosts map[string][]netip.Addr
	// History has the versions of what proxies were sent, none of which is newer than Sources.
	History merged.SavedHistory
}

// Source is one source's content.
type Source struct {
	Name string
	// Location is unknown in the files of releases that did not save it.
	Location    catalog.Location
	ConfirmedAt time.Time
	Services    []*catalog.Service
	Nodes       []catalog.Node
	Access      *mesh.Access
	Traffic     *mesh.Traffic
	Holds       []Hold
	Unseen      []Unseen
	// HeldIntentions are by destination, as in Access.
	HeldIntentions      map[string][]mesh.Intention
	IntentionsHeldUntil time.Time
	// EmptyUntil is when a source whose first answer had no service stops counting as stale.
	EmptyUntil time.Time
}

// Hold is the part of a service that one update took away, and whose removal is held back.
type Hold struct {
	Service catalog.Service
	// Instances and Proxies are how many it had. With as many again, it needs no hold.
	Instances, Proxies int
	Until              time.Time
	// Cause is empty while it is not yet known whether the loss is part of a larger one.
	Cause string
}

// IsProvisional reports whether the hold only waits to see if its loss is part of a larger one.
func (h Hold) IsProvisional() bool { return h.Cause == "" }

// Unseen is a registered instance or proxy that its catalog has lost sight of.
type Unseen struct {
	Service  catalog.ServiceName
	Node, ID string
	// Until is when it stops being a last resort, and is zero once it has.
	Until time.Time
}

// Past is what a service's registrations do not show.
type Past struct {
	Seniority merged.Seniority
	// HadProxies keeps it in the mesh.
	HadProxies bool
}

// In returns the file in a state folder.
func In(folder string) statefile.File[State] {
	return statefile.File[State]{Path: filepath.Join(folder, "catalog.state"), Version: 1}
}

// steps are those that traffic rules can have, by their names in the file.
var steps = map[string]routing.Step{
	"add-header":    routing.AddHeader{},
	"hash-on":       routing.HashOn{},
	"refuse":        routing.Refuse{},
	"respond":       routing.Respond{},
	"replace-path":  routing.ReplacePath{},
	"replace-regex": routing.ReplaceRegex{},
	"retry":         routing.Retry{},
	"set-header":    routing.SetHeader{},
	"timeout":       routing.Timeout{},
}

func init() {
	for name, step := range steps {
		gob.RegisterName("muster.step."+name, step)
	}
}

// Upgrade types what earlier releases, such as 217d54d, saved only as text. The texts here are theirs, and never change.
func (s *State) Upgrade() {
	for _, source := range s.Sources {
		for _, hold := range source.Holds {
			for _, instance := range hold.Service.Instances {
				upgradeConditions(instance.Conditions)
			}
			for _, proxy := range hold.Service.Proxies {
				upgradeConditions(proxy.Conditions)
			}
		}
		if source.Access == nil {
			continue
		}
		for i, p := range source.Access.Problems {
			if p.Subject == "intentions" {
				source.Access.Problems[i].About = problem.Intentions()
			}
		}
	}
}

func upgradeConditions(conditions []catalog.Condition) {
	for i := range conditions {
		switch conditions[i].Reason {
		case "it has left its catalog, and its removal is held":
			conditions[i].Kind = catalog.ConditionHeld
		case "it is no longer kept as a last resort":
			conditions[i].Kind = catalog.ConditionExpired
		}
	}
}
