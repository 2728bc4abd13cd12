// Package override is what an operator has asked for on top of the catalog: drained instances, and a freeze.
package override

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Kind is what an override does.
type Kind string

// The kinds.
const (
	// Drain takes instances out of their services.
	Drain Kind = "drain"
	// Freeze holds routes and configuration as they are.
	Freeze Kind = "freeze"
)

// Target says what an override is about. There is at most one override for each.
type Target struct {
	Kind Kind `json:"kind"`
	// Instance is the ID of an instance, of its sidecar or of its Nomad allocation. A drain with none is of the whole Node.
	Instance string `json:"instance,omitempty"`
	Node     string `json:"node,omitempty"`
}

// Subject names the target for people.
func (t Target) Subject() string {
	switch {
	case t.Kind == Freeze:
		return "routes and configuration"
	case t.Instance == "":
		return "node " + t.Node
	case t.Node == "":
		return "instance " + t.Instance
	}
	return "instance " + t.Instance + " on " + t.Node
}

// UndoArgs returns the words of the command that ends the target's override. They are not quoted for a shell.
func (t Target) UndoArgs() []string {
	words := []string{"muster", string(t.Kind), "--undo"}
	if t.Instance != "" {
		words = append(words, "--instance", t.Instance)
	}
	if t.Node != "" {
		words = append(words, "--node", t.Node)
	}
	return words
}

// IsValid reports whether the target is a freeze, or a drain of something.
func (t Target) IsValid() bool {
	return t == Target{Kind: Freeze} || t.Kind == Drain && t.Instance+t.Node != ""
}

func (t Target) compare(other Target) int {
	return cmp.Or(cmp.Compare(other.Kind, t.Kind), cmp.Compare(t.Node, other.Node), cmp.Compare(t.Instance, other.Instance))
}

// Override is one drain, or the freeze. Its times are in UTC, so that equal overrides are ==.
type Override struct {
	Target
	// ID tells one freeze from the next, and is the same on every replica.
	ID     string    `json:"id,omitempty"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero for one that lasts until it is undone.
	Until time.Time `json:"until,omitzero"`
	// Force keeps a drained instance out even while its service has no other.
	Force bool `json:"force,omitempty"`
}

// Describe says how old the override is, how long it lasts and why it is there: "drained 4m ago, for 26m more: disk errors".
func (o Override) Describe(now time.Time) string {
	text := "drained"
	if o.Kind == Freeze {
		text = "frozen"
	} else if o.Force {
		text = "drained by force"
	}
	text += " " + Span(now.Sub(o.Since)) + " ago"
	if !o.Until.IsZero() {
		text += ", for " + Span(o.Until.Sub(now)) + " more"
	}
	if o.Reason != "" {
		text += ": " + o.Reason
	}
	return text
}

// Span writes a duration as briefly as people say it: 40s, 4m, 3h20m or 12d.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0).Round(time.Second); {
	case d < time.Minute:
		return d.String()
	case d < 2*day:
		return strings.Replace(strings.TrimSuffix(d.Round(time.Minute).String(), "0s"), "h0m", "h", 1)
	}
	return fmt.Sprintf("%dd", d/day)
}

// State is what is in force on one server. It is immutable.
type State struct {
	// Active has the freeze first, and then the drains by node and instance.
	Active []Override
	// Waiting has what the freeze holds back, sorted.
	Waiting []Waiting
}

// Frozen returns the freeze, or nil if there is none.
func (s State) Frozen() *Override {
	if len(s.Active) == 0 || s.Active[0].Kind != Freeze {
		return nil
	}
	return &s.Active[0]
}

// Waiting is one change that takes effect when the freeze ends.
type Waiting struct {
	// Subject is what would change, such as "service api" or "gateway edge". Service is set if that is a service.
	Subject string `json:"subject"`
	Service string `json:"service,omitempty"`
	// Change is a clause for people, such as "route admin is new".
	Change string `json:"change"`
}

// Compare orders changes by their subjects.
func (w Waiting) Compare(other Waiting) int {
	return cmp.Or(cmp.Compare(w.Subject, other.Subject), cmp.Compare(w.Change, other.Change))
}

// Drains indexes drains by their targets.
type Drains map[Target]*Override

// DrainsOf returns the drains among some overrides.
func DrainsOf(overrides []Override) Drains {
	drains := Drains{}
	for _, o := range overrides {
		if o.Kind == Drain {
			drains[o.Target] = &o
		}
	}
	return drains
}

// Of returns the drain of an instance that goes by some IDs, or nil. Of several, a forced one counts before the most specific.
func (d Drains) Of(node string, ids ...string) (found *Override) {
	if len(d) == 0 {
		return nil
	}
	consider := func(id, node string) {
		if o := d[Target{Drain, id, node}]; o != nil && (found == nil || o.Force && !found.Force) {
			found = o
		}
	}
	for _, id := range ids {
		if id != "" {
			consider(id, node)
			consider(id, "")
		}
	}
	consider("", node)
	return found
}
