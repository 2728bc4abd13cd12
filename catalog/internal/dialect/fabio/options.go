package fabio

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

// options are the words after a source. Of two with one name, the later counts.
type options struct {
	protocol, strip, prepend, host, redirect, grpcServerName string
	skipVerify, proxyProtocol                                bool
	weight                                                   float64
	// These are nil where the option is absent.
	allow, deny, auth *string
	// refusal is set once an access rule could not be honoured.
	refusal string
}

var (
	accessOptions = []string{"allow", "deny", "auth"}
	optionNames   = append([]string{"proto", "strip", "prepend", "host", "tlsskipverify", "weight", "redirect", "pxyproto", "register", "grpcservername"}, accessOptions...)
)

func (o options) guarded() bool {
	return o.allow != nil || o.deny != nil || o.auth != nil || o.refusal != ""
}

const maxOptions = 32

func (t *tag) parseOptions(text string) (o options) {
	words := strings.Fields(text[:min(len(text), maxOptionsLength)])
	if len(text) > maxOptionsLength || len(words) > maxOptions {
		o.refusal = t.refuse(fmt.Errorf("it has more than %d options, or %d bytes of them", maxOptions, maxOptionsLength), "shorten the tag")
		return o
	}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		switch meant := suggest.Closest(name, optionNames); {
		case name == "register":
			t.warn(errors.New("register is not supported, so it is ignored"), "register the gateway under that name in its own job")
		case slices.Contains(optionNames, name):
			err := o.set(name, value)
			if err != nil && (name == "prepend" || name == "host") {
				// Either may be what keeps clients to one part of the service.
				o.refusal = t.refuse(fmt.Errorf("%s: %w", name, err), "correct the option")
			} else if err != nil {
				t.report(fmt.Errorf("%s: %w", name, err), "correct the option; until then it is ignored")
			}
		case slices.Contains(accessOptions, meant) || strings.HasPrefix(name, "ip:") || dialect.ResemblesAccessRule(name):
			o.refusal = t.refuse(fmt.Errorf("%.80q is not an option, and looks like an access rule", name), "write allow=, deny= or auth=, with no space in the value")
		case meant != "":
			t.warn(fmt.Errorf("%.80q is not an option, so it is ignored", name), fmt.Sprintf("did you mean %s?", meant))
		default:
			t.warn(fmt.Errorf("%.80q is not an option, so it is ignored", name), "remove it")
		}
	}
	return o
}

func (o *options) set(name, value string) (err error) {
	switch name {
	case "proto":
		if !slices.Contains([]string{"http", "https", "tcp", "grpc", "grpcs"}, value) {
			return fmt.Errorf("%.80q is none of http, https, tcp, grpc and grpcs", value)
		}
		o.protocol = value
	case "strip":
		o.strip, err = checked(value, routing.StripPrefix{Prefixes: []string{value}})
	case "prepend":
		value = "/" + strings.TrimPrefix(value, "/")
		o.prepend, err = checked(value, routing.AddPrefix{Prefix: value})
	case "host":
		o.host, err = checked(value, routing.RewriteHost{Host: value})
	case "grpcservername":
		err = routing.ValidateHost(value)
		if err == nil {
			o.grpcServerName = value
		}
	case "redirect":
		o.redirect = value
	case "tlsskipverify":
		o.skipVerify, err = parseFlag(value)
	case "pxyproto":
		o.proxyProtocol, err = parseFlag(value)
	case "weight":
		o.weight, err = parseWeight(value)
	case "allow":
		o.allow = &value
	case "deny":
		o.deny = &value
	case "auth":
		o.auth = &value
	}
	return err
}

// checked returns a value if the step that is made of it is valid.
func checked(value string, step routing.Step) (string, error) {
	if err := routing.ValidateSteps(step); err != nil {
		return "", err
	}
	return value, nil
}

func parseFlag(value string) (bool, error) {
	if value != "true" && value != "false" {
		return false, fmt.Errorf("%.80q is neither true nor false", value)
	}
	return value == "true", nil
}

func parseWeight(value string) (float64, error) {
	// Weights above 1 are proportions, since they are scaled.
	const most = 1e6
	weight, err := strconv.ParseFloat(value, 64)
	if inRange := weight <= most; err != nil || !inRange {
		return 0, fmt.Errorf("%.80q is not a share of traffic, such as 0.2", value)
	}
	return max(weight, 0), nil
}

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
