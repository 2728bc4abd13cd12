package traefik

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// This file gives each part of a weighted service a route of its own, where one route with several clusters will not do.

// share is a part of a weighted service.
type share struct {
	fleet.TraefikService
	name   string
	weight uint32
}

// cookieStart matches what may precede a cookie in the header.
const cookieStart = `(?:^|;[ ]?)`

// casesOf returns the cases that draw among some shares. With a sticky step, a cookie keeps each client on the one that it drew.
func casesOf(shares []share, sticky []routing.Sticky) []fleet.TraefikCase {
	var kept, drawn []fleet.TraefikCase
	total, sum := sumOf(shares, func(s share) uint32 { return s.weight }), 0.0
	for i, s := range shares {
		sum += float64(s.weight)
		next := fleet.TraefikCase{Steps: s.Steps, To: s.To}
		if i < len(shares)-1 {
			next.When = routing.Match{routing.DrawBelow(uint32(sum / total * routing.Draws))}
		}
		for _, settings := range sticky {
			cookie := cookieFor(settings, s.name)
			hasCookie := routing.HeaderMatches("cookie", cookieStart+regexp.QuoteMeta(cookie.Name+"="+cookie.Value)+`(;|$)`)
			kept = append(kept, fleet.TraefikCase{When: routing.Match{hasCookie}, Steps: s.Steps, To: s.To})
			next.Steps = slices.Concat([]routing.Step{routing.AddHeader{OnResponse: true, Name: "Set-Cookie", Value: routing.Text(cookie.String())}}, s.Steps)
		}
		drawn = append(drawn, next)
	}
	return append(kept, drawn...)
}

var sameSites = map[string]http.SameSite{"Lax": http.SameSiteLaxMode, "Strict": http.SameSiteStrictMode, "None": http.SameSiteNoneMode}

// cookieFor returns the cookie that stands for a part.
func cookieFor(s routing.Sticky, part string) *http.Cookie {
	return &http.Cookie{ //nolint:gosec // The attributes are the operator's.
		Name: s.Cookie, Value: fmt.Sprintf("%.8x", sha256.Sum256([]byte(part))), Path: cmp.Or(s.Path, "/"), Domain: s.Domain,
		MaxAge: int(s.MaxAge.Seconds()), Secure: s.Secure, HttpOnly: true, SameSite: sameSites[s.SameSite],
	}
}

// withSteps returns a service with steps before and after those of each of its cases.
func withSteps(service fleet.TraefikService, before, after []routing.Step) fleet.TraefikService {
	service.Steps = slices.Concat(before, service.Steps, after)
	service.Cases = lists.Map(service.Cases, func(c fleet.TraefikCase) fleet.TraefikCase {
		c.Steps = slices.Concat(before, c.Steps, after)
		return c
	})
	return service
}

// routesOfCases returns a router's routes, one for each case of its service. The cases have the router's steps already.
func (in *instance) routesOfCases(route routing.Route, cases []fleet.TraefikCase) (routes []routing.Route, err error) {
	for i, c := range cases {
		next := route
		next.Steps, next.To, next.Precedence = c.Steps, c.To, len(cases)-i
		if next.Rule, err = route.Rule.And(routing.Rule{c.When}); err != nil {
			return nil, err
		}
		// Those of a service's tags are told apart by their names.
		if i > 0 && !in.fromFile() {
			next.Name = fmt.Sprintf("%s.%d", route.Name, i+1)
		}
		routes = append(routes, next)
	}
	return routes, nil
}
