package traefik

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/routing"
)

func readHTTPCheck(o *option) (routing.Check, address.Port) {
	if !o.given {
		return routing.Check{}, address.Port{}
	}
	check := routing.Check{
		Type:   routing.HTTPCheck,
		Path:   withSlash(o.at("path").text()),
		Host:   o.at("hostname").text(),
		Method: strings.ToUpper(o.at("method").text()),
		Status: natural[uint16](o.at("status"), 599),
	}
	check.AcceptRedirects = check.Status == 0
	if follow := o.at("followredirects"); follow.flag(false) {
		follow.warn(errors.New("no redirect is followed, and one counts as a pass"), "check the path that the redirect leads to")
	}
	for _, header := range o.at("headers").children() {
		switch value := header.text(); {
		case strings.ContainsAny(value, "\r\n") || strings.ContainsAny(header.name, ":\r\n"):
			header.warn(errors.New("it is not a header"), "correct the tag; until then it is not sent")
		case strings.EqualFold(header.name, "host"):
			check.Host = cmp.Or(check.Host, value)
		default:
			check.Headers += header.name + ": " + value + "\n"
		}
	}
	if strings.EqualFold(o.at("mode").text(), "grpc") {
		check = routing.Check{Type: routing.GRPCCheck}
	}
	switch strings.ToLower(o.at("scheme").text()) {
	case "https":
		check.TLS = routing.CheckOverTLS
	case "http", "h2c":
		check.TLS = routing.CheckInPlainText
	}
	return finishCheck(o, check)
}

func readTCPCheck(o *option) (routing.Check, address.Port) {
	if !o.enabled() {
		return routing.Check{}, address.Port{}
	}
	for _, name := range []string{"send", "expect"} {
		o.at(name).ignore("the check only connects", "make the exchange a check in the catalog")
	}
	return finishCheck(o, routing.Check{Type: routing.TCPCheck})
}

func finishCheck(o *option, check routing.Check) (routing.Check, address.Port) {
	check.Interval = cmp.Or(max(o.at("interval").duration(), 0), 30*time.Second)
	check.Timeout = cmp.Or(max(o.at("timeout").duration(), 0), 5*time.Second)
	o.at("unhealthyinterval").ignore("a failing instance is checked at the usual interval", "shorten that, if it must come back sooner")
	port := address.Port{Number: natural[uint16](o.at("port"), math.MaxUint16)}
	check.Elsewhere = port.IsSet()
	if err := (routing.Upstream{Check: check}).Validate(); err != nil {
		o.warn(err, "correct the check's tags; until then Envoy makes none")
		return routing.Check{}, address.Port{}
	}
	return check, port
}

func readPassiveCheck(o *option) routing.Ejection {
	if !o.given {
		return routing.Ejection{}
	}
	ejection := routing.Ejection{
		Consecutive: max(natural[uint32](o.at("maxfailedattempts"), math.MaxUint32), 1),
		For:         cmp.Or(o.at("failurewindow").duration(), 10*time.Second),
	}
	if err := (routing.Upstream{Ejection: ejection}).Validate(); err != nil {
		o.warn(err, "correct the check's tags; until then no instance is set aside")
		return routing.Ejection{}
	}
	return ejection
}
