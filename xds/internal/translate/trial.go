package translate

import (
	"errors"
	"fmt"

	"github.com/muster/muster/internal/fleet"
	"github.com/muster/muster/xds/internal/resource"
)

// trial is one alternative of a route, to be encoded on its own. A fault then costs that route,
// where in the fleet's table or listener it would hold back every update.
type trial struct {
	// Either the rule or the stream is set.
	rule   Rule
	stream Stream
	auth   Cluster
}

type trialKey struct{ route, match string }

// Trials remembers the routes of a fleet's last plan, so that the next tries only those that have
// changed. It has no bearing on the result. The zero value is ready for use.
type Trials struct{ last, passed map[trialKey]trial }

func (t *Trials) begin() { t.last, t.passed = t.passed, make(map[trialKey]trial, len(t.passed)) }
func (t *Trials) end()   { t.last = nil }

func (t *Trials) run(e entry, next trial) error {
	key := trialKey{next.rule.Name + next.stream.Name, e.rank.text}
	if !deepEqual(t.last[key], next) {
		if err := next.encode(); err != nil {
			return fmt.Errorf("it does not give valid configuration: %.300w", err)
		}
	}
	t.passed[key] = next
	return nil
}

func (t trial) encode() (err error) {
	// Translation takes the model's validation on trust, and panics where that has missed something.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	check := func(_ *resource.Resource, fault error) { err = errors.Join(err, fault) }
	to := t.rule.To
	if len(t.rule.Outcomes) > 0 {
		check(Table{Name: "table", Rules: []Rule{t.rule}}.Encode())
	} else {
		to = t.stream.To
		check(GatewayListener{Listener: fleet.Listener{Name: "listener"}, Streams: []Stream{t.stream}}.Encode())
	}
	for _, share := range to {
		check(share.Cluster.Encode())
	}
	if t.auth.Name != "" {
		check(t.auth.Encode())
	}
	return err
}

// tried builds a route that encodes: the one that was asked for, or else one that refuses its
// traffic. It fails if not even that does, as the fault is then in what the route matches.
func (p *gatewayPlanner) tried(e entry, c *claim, build func() trial) (trial, bool) {
	asked := build()
	err := p.trials.run(e, asked)
	if err == nil {
		return asked, true
	}
	const fix = "change its tags, and report this as a bug in Muster"
	c.refuse(err)
	if refusing := build(); p.trials.run(e, refusing) == nil {
		p.refuse(c, err, fix)
		return refusing, true
	}
	p.problem(c.by, fmt.Sprintf("%q: %v", c.Tags, err), fix+"; until then it is not served")
	return trial{}, false
}
