package page

import (
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/text/shell"
)

// commands writes the commands that the page shows in place of buttons. Its value is the admin address for them to name,
// or "" if they need none.
type commands string

// commandsFor returns the commands for the server's own address, at which a request came in.
func commandsFor(r *http.Request) commands {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	switch {
	case local == nil || local.String() == config.Default().AdminAddr.String():
		return ""
	case local.Network() == "unix":
		return commands("unix://" + local.String())
	}
	return commands(local.String())
}

// Of returns a command with some words, quoted for a shell.
func (c commands) Of(words ...string) string {
	if c != "" {
		words = slices.Concat(words, []string{"--admin-addr", string(c)})
	}
	return shell.Words(words...)
}

// Undo returns the command that ends an override.
func (c commands) Undo(o override.Override) string { return c.Of(o.UndoArgs()...) }

// action is something that can be done about an instance, and the command that does it.
type action struct{ Label, Command string }

// For returns what can be done about an instance: to undo its drain, or else to drain it if it serves.
func (c commands) For(i *instance) *action {
	switch {
	case i.Drain != nil:
		return &action{"Undo", c.Undo(*i.Drain)}
	case !i.Serving():
		return nil
	case i.Node == "":
		return &action{"Drain", c.Of("muster", "drain", "--instance", i.ID)}
	}
	return &action{"Drain", c.Of("muster", "drain", "--instance", i.ID, "--node", i.Node)}
}

// activeOverride is a drain or a freeze that is in force.
type activeOverride struct{ override.Override }

func (o activeOverride) State() state { return state{warn, string(o.Kind), o.Describe(time.Now())} }

func (o activeOverride) words() []string {
	return []string{o.Subject(), string(o.Kind), o.State().Detail}
}

// waitingChange is a change that a freeze holds back.
type waitingChange struct{ override.Waiting }

func (waitingChange) State() state { return state{Tone: warn, Label: "waits"} }

func (w waitingChange) words() []string { return []string{w.Subject, w.Change} }

func (snap *snapshot) addOverrides(all override.State) {
	snap.overrides = lists.Map(all.Active, func(o override.Override) activeOverride { return activeOverride{o} })
	snap.waiting = lists.Map(all.Waiting, func(w override.Waiting) waitingChange { return waitingChange{w} })
	if freeze := all.Frozen(); freeze != nil {
		snap.Freeze = &activeOverride{*freeze}
	}
}

// Overrides and Waiting return pages of those in force, and of what a freeze holds back.
func (v *visit) Overrides() listing[activeOverride] { return filtered(v, v.overrides) }
func (v *visit) Waiting() listing[waitingChange]    { return filtered(v, v.waiting) }
