package explain

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// State says whether requests succeed.
type State string

// The states.
const (
	// StateOK says that proxies report requests that succeed, or that the gateway redirects.
	StateOK State = "ok"
	// StateUnknown says that nothing is known to be in the way, and that no proxy has reported a request either.
	StateUnknown State = "unknown"
	// StateDegraded says that some requests fail, or that proxies have set an instance aside.
	StateDegraded State = "degraded"
	StateFailing  State = "failing"
)

// Compare orders states by how much they call for attention, from unknown by way of ok to failing.
func (s State) Compare(other State) int {
	order := []State{StateUnknown, StateOK, StateDegraded, StateFailing}
	return slices.Index(order, s) - slices.Index(order, other)
}

func worse(a, b State) State { return slices.MaxFunc([]State{a, b}, State.Compare) }

// outlook is what becomes of the requests that are sent to some pools.
type outlook struct {
	// share is the part of them that fails, from 0 to 1.
	share float64
	// causes has a clause for each pool that is in trouble.
	causes []string
	// succeeds says that proxies have reported requests that succeeded.
	succeeds bool
}

// outlookOf weighs the pools of a split.
func outlookOf(pools []Pool) (o outlook) {
	var total, failing float64
	for _, pool := range pools {
		weight := float64(pool.Weight)
		if lists.Every(pools, func(p Pool) bool { return p.Weight == 0 }) {
			weight = 1
		}
		share, cause := pool.failing()
		total, failing = total+weight, failing+weight*share
		if cause != "" && weight > 0 {
			o.causes = append(o.causes, fmt.Sprintf("at %s, %s", pool.Title(), cause))
		}
		o.succeeds = o.succeeds || pool.reported.succeeds
	}
	if total > 0 {
		o.share = failing / total
	}
	return o
}

func (o outlook) state() State {
	switch {
	case o.share == 1:
		return StateFailing
	case len(o.causes) > 0:
		return StateDegraded
	case o.succeeds:
		return StateOK
	}
	return StateUnknown
}

// sentence says how many requests fail and why, after a space. It is empty if nothing is wrong.
func (o outlook) sentence() string {
	switch causes := strings.Join(o.causes, "; "); {
	case causes == "":
		return ""
	case o.share == 0:
		return " But " + causes + "."
	case o.share == 1:
		return " But requests fail: " + causes + "."
	default:
		return fmt.Sprintf(" But %s of requests fail: %s.", Percent(o.share), causes)
	}
}

// Percent writes a share from 0 to 1. It says 0% and 100% only of none and of all.
func Percent(share float64) string {
	switch percent := math.Round(100 * share); {
	case percent == 0 && share > 0:
		return "under 1%"
	case percent == 100 && share < 1:
		return "over 99%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

// failing returns the share of a pool's requests that fail, and a clause on what is wrong with it, if anything is.
func (p Pool) failing() (share float64, cause string) {
	switch {
	case p.serving() == 0:
		return 1, describeServing(p)
	case p.refuses():
		return 1, "the caller is refused, as " + p.Access.Rule
	}
	share, cause = p.reported.share, p.reported.cause
	if cause == "" && p.Access != nil && !p.Access.Allowed {
		cause = "some instances refuse the caller, as " + p.Access.Rule
	}
	return share, cause
}

// outage returns a clause on why none of a pool's requests succeed, or "" if some may.
func (p Pool) outage() string {
	if share, cause := p.failing(); share == 1 {
		return cause
	}
	return ""
}

func goesTo(pool Pool, clause string) string {
	return fmt.Sprintf("it goes to %s, where %s", pool.Title(), clause)
}

func authFailure(pool Pool, clause string) string {
	return fmt.Sprintf("forward auth asks %s, where %s", pool.Title(), clause)
}

// Title is the name by which people know a target: for a backend, those of the services that are behind it.
func (t Target) Title() string {
	const most = 3
	switch {
	case t.IsBackend && !t.External && len(t.Services) > 0 && len(t.Services) <= most:
		return strings.Join(t.Services, " and ")
	case t.Name == "":
		return t.Cluster
	}
	return t.Name
}
