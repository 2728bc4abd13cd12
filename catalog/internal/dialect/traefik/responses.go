package traefik

import (
	"errors"
	"fmt"
	"mime"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

func compress(o *option) []routing.Step {
	if !o.enabled() {
		return nil
	}
	step := routing.Compress{
		Encodings: lists.Map(o.at("encodings").list(), func(name string) routing.Encoding { return routing.Encoding(name) }),
		Default:   routing.Encoding(o.at("defaultencoding").text()),
		Only:      mediaTypes(o.at("includedcontenttypes")),
		Except:    mediaTypes(o.at("excludedcontenttypes")),
		MinBytes:  max(o.at("minresponsebodybytes").integer(), 0),
		AnyType:   true,
	}
	if len(step.Encodings) == 0 {
		step.Encodings = routing.Encodings()
	}
	return []routing.Step{step}
}

// mediaTypes reads a list of media types, and drops their parameters.
func mediaTypes(o *option) (types []string) {
	for _, text := range o.list() {
		mediaType, _, err := mime.ParseMediaType(text)
		if err != nil {
			o.fail(fmt.Errorf("%.80q is not a media type", text), "correct the value")
			return nil
		}
		types = append(types, mediaType)
	}
	return types
}

// statusRanges reads a list such as 404,500-599.
func statusRanges(o *option) (ranges []routing.StatusRange) {
	for _, text := range o.list() {
		var span routing.StatusRange
		if err := span.UnmarshalText([]byte(text)); err != nil {
			o.fail(err, "correct the value")
			return nil
		}
		ranges = append(ranges, span)
	}
	return ranges
}

// statusList is [statusRanges] with each status spelt out once.
func statusList(o *option) (statuses []uint32) {
	for _, span := range statusRanges(o) {
		for status := span.First; status <= span.Last; status++ {
			statuses = lists.AppendNew(statuses, uint32(status))
		}
	}
	return statuses
}

func (s section) errorPage(o *option) []routing.Step {
	page := routing.ErrorPage{
		Statuses: statusRanges(o.at("status")), Target: withSlash(o.at("query").text()),
		RequestHeaders: o.at("errorrequestheaders").list(), Always: true, InListedOrder: true,
	}
	for _, rewrite := range o.at("statusrewrites").children() {
		var from routing.StatusRange
		if err := from.UnmarshalText([]byte(rewrite.name)); err != nil {
			rewrite.fail(err, "correct the tag")
		}
		page.Rewrites = append(page.Rewrites, routing.StatusRewrite{From: from, To: natural[uint16](rewrite, 599)})
	}
	service := o.at("service")
	if service.text() == "" {
		o.fail(errors.New("it names no service"), "set errors.service")
		return nil
	}
	pages, _ := s.service(service)
	if len(pages.To) == 0 || len(page.Statuses) == 0 {
		return nil
	}
	if !s.in.fromFile() && routing.Guards(pages.Steps, nil) {
		service.warn(errors.New("the middleware is skipped, since it would lead past that service's own middlewares"), "name a service that has none")
		return nil
	}
	page.To = pages.To[0]
	return []routing.Step{page}
}

// contentType has no step. Envoy never guesses a type, which is all that autodetect=false asks.
func contentType(o *option) []routing.Step {
	if o.enabled() && o.at("autodetect").flag(true) {
		o.ignore("the middleware is skipped: Envoy does not guess a Content-Type", "let the service send one")
	}
	return nil
}
