package fabio

import (
	"errors"
	"fmt"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// refuse reports an access rule that cannot be honoured, and returns the reason for a [routing.Refuse].
func (t *tag) refuse(cause error, fix string) string {
	t.report(fmt.Errorf("%w, so the route admits nobody", cause), fix)
	return cause.Error()
}

// guards returns the steps of the tag's access rules, or one that refuses everybody if a rule cannot be honoured.
func (t *tag) guards() []routing.Step {
	reason := t.options.refusal
	steps, err := t.options.addressSteps(t.source.tcp)
	switch auth := t.options.auth; {
	case reason != "":
	case err != nil:
		reason = t.refuse(err, "give either allow or deny, as in allow=ip:10.0.0.0/8,ip:192.0.2.1")
	case auth == nil:
	case t.source.tcp:
		reason = t.refuse(errors.New("auth is for HTTP only"), "use allow")
	case *auth == "":
		reason = t.refuse(errors.New("auth has no value"), "name one of the gateway's middlewares")
	default:
		steps = append(steps, routing.Use{Middleware: routing.Name{Name: *auth}})
	}
	if reason != "" {
		return []routing.Step{routing.Refuse{Reason: reason}}
	}
	return steps
}

func (o options) addressSteps(tcp bool) ([]routing.Step, error) {
	list := o.allow
	switch {
	case o.allow != nil && o.deny != nil:
		return nil, errors.New("it has both allow and deny")
	case o.deny != nil:
		list = o.deny
	case list == nil:
		return nil, nil
	}
	var texts []string
	for item := range strings.SplitSeq(*list, ",") {
		kind, text, _ := strings.Cut(item, ":")
		if !strings.EqualFold(kind, "ip") {
			return nil, fmt.Errorf("%.80q does not start with \"ip:\"", item)
		}
		texts = append(texts, text)
	}
	ranges, err := routing.ParseRanges(texts...)
	peer := routing.AllowIPs{Ranges: ranges, Deny: o.deny != nil}
	if tcp {
		return []routing.Step{peer}, err
	}
	// Fabio tests the peer and every entry of X-Forwarded-For.
	forwarded := peer
	forwarded.Depth = routing.EveryDepth
	return []routing.Step{peer, forwarded}, err
}
