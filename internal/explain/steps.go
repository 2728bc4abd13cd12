package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// The stages of a request in Envoy, whatever the order of a route's steps.
const (
	addressStage = iota
	redirectStage
	rateStage
	corsStage
	passwordStage
	forwardAuthStage
	lateRateStage
	bodyStage
	pathStage
	requestStage
	responseStage
)

type wording struct {
	stage int
	words string
}

func (a *passage) describeSteps() (steps []string) {
	var all []wording
	if a.winner.TLS != routing.IgnoreTLS {
		all = append(all, wording{addressStage, map[routing.TLSMode]string{routing.PassTLS: "pass TLS on as it is", routing.TerminateTLS: "end TLS"}[a.winner.TLS]})
	}
	if path := a.taken.Path.Apply(a.message.path); path != a.message.path && a.taken.Answer.Status == 0 {
		all = append(all, wording{pathStage, fmt.Sprintf("rewrite the path %s to %s", a.message.path, path)})
	}
	for _, step := range a.taken.Steps {
		stage, words := describeStep(step)
		all = append(all, wording{stage, words})
	}
	slices.SortStableFunc(all, func(x, y wording) int { return x.stage - y.stage })
	for _, each := range all {
		if each.words != "" {
			steps = appendNew(steps, each.words)
		}
	}
	return steps
}

// describeStep never gives a header's value or a user's name. Either may be a secret.
func describeStep(step routing.Step) (stage int, words string) {
	switch s := step.(type) {
	case routing.AllowIPs:
		return addressStage, map[bool]string{false: "admit only ", true: "turn away "}[s.Deny] + someRanges(s.Ranges)
	case routing.RedirectRegex:
		return redirectStage, fmt.Sprintf("redirect a URL that matches %q", s.Regex)
	case routing.RateLimit:
		if s.AfterAuth {
			return lateRateStage, describeRate(s)
		}
		return rateStage, describeRate(s)
	case routing.CORS:
		return corsStage, "allow cross-origin requests from " + strings.Join(slices.Concat(s.Origins, s.OriginRegexes), ", ")
	case routing.BasicAuth:
		return passwordStage, "ask for a password"
	case routing.ForwardAuth:
		return forwardAuthStage, fmt.Sprintf("ask %s%s whether to admit it", s.Host, strings.SplitN(s.Path, "?", 2)[0])
	case routing.LimitBody:
		return bodyStage, fmt.Sprintf("refuse a body of more than %d bytes", s.Max)
	case routing.RewriteHost:
		return requestStage, "rewrite the host to " + s.Host
	case routing.SetHeader:
		return describeHeader(map[bool]string{true: "set", false: "remove"}[len(s.Value) > 0], s)
	case routing.AddHeader:
		return describeHeader("add to", routing.SetHeader(s))
	case routing.LimitConcurrency:
		return requestStage, fmt.Sprintf("keep at most %d open at once", s.Max)
	case routing.Retry:
		return requestStage, fmt.Sprintf("make up to %d attempts", s.Attempts)
	case routing.Timeout:
		return requestStage, describeTimeout(s)
	case routing.Sticky:
		return requestStage, "keep the client on one instance, by cookie " + s.Cookie
	case routing.HashOn:
		return requestStage, "choose the instance by a hash of " + cmp.Or(s.Header, s.Query, s.Cookie, "the client's IP")
	case routing.PrefixLocation:
		return responseStage, fmt.Sprintf("put %s before the path of a redirect in the response", s.Prefix)
	case routing.Compress:
		return responseStage, "compress the response"
	}
	return requestStage, ""
}

func describeHeader(verb string, header routing.SetHeader) (stage int, words string) {
	if header.OnResponse {
		return responseStage, verb + " the response's header " + header.Name
	}
	return requestStage, verb + " the header " + header.Name
}

func describeRate(limit routing.RateLimit) string {
	words := fmt.Sprintf("admit %d requests in %s", limit.Requests, limit.Per)
	switch {
	case limit.PerUser:
		words += " from each user"
	case limit.PerHeader != "":
		words += " for each " + limit.PerHeader
	case limit.PerClient:
		words += " from each client"
	}
	return words
}

func describeTimeout(timeout routing.Timeout) string {
	var bounds []string
	if timeout.Request != 0 {
		bounds = append(bounds, timeout.Request.String())
	}
	if timeout.Idle != 0 {
		bounds = append(bounds, timeout.Idle.String()+" of silence")
	}
	if len(bounds) == 0 {
		return ""
	}
	return "give up after " + strings.Join(bounds, ", or ")
}

func someRanges(ranges []netip.Prefix) string {
	const shown = 4
	var words []string
	for _, r := range ranges[:min(shown, len(ranges))] {
		words = append(words, r.String())
	}
	if len(ranges) > shown {
		words = append(words, fmt.Sprintf("and %d more", len(ranges)-shown))
	}
	return strings.Join(words, ", ")
}
