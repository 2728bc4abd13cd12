package traefik

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// This file reads the middlewares and options that are about who the client is.

func allowList(o *option) []routing.Step {
	strategy := ipStrategy(o.at("ipstrategy"))
	step := routing.AllowIPs{Ranges: addressRanges(o.at("sourcerange")), Depth: strategy.Depth, Excluded: strategy.Excluded}
	if strategy.IPv6Subnet != 0 && len(step.Ranges) > 0 {
		step.Ranges = bySubnet(step.Ranges, int(strategy.IPv6Subnet))
		if len(step.Ranges) == 0 {
			o.at("sourcerange").fail(errors.New("no range has the first address of a subnet of that size, so nobody is admitted"), untilThenRefused)
		}
	}
	switch status := o.at("rejectstatuscode"); status.integer() {
	case 0, http.StatusForbidden:
	default:
		step.Status = natural[uint16](status, math.MaxUint16)
		if step.Status != 0 && http.StatusText(int(step.Status)) == "" {
			status.fail(fmt.Errorf("%d is not a status", step.Status), untilThenRefused)
		}
	}
	return []routing.Step{step}
}

func addressRanges(o *option) []netip.Prefix {
	ranges, err := routing.ParseRanges(o.list()...)
	if err != nil {
		o.fail(err, untilThenRefused)
	}
	return ranges
}

// ipStrategy reads how a middleware finds the client. As in Traefik, a depth rules out excluded addresses, and those a subnet.
func ipStrategy(o *option) (strategy routing.IPStrategy) {
	if !o.enabled() {
		return strategy
	}
	strategy.Depth, strategy.IPv6Subnet = int(natural[uint8](o.at("depth"), math.MaxUint8)), natural[uint8](o.at("ipv6subnet"), 128)
	if excluded := o.at("excludedips"); len(excluded.list()) > 0 && strategy.Depth == 0 {
		return routing.IPStrategy{Excluded: addressRanges(excluded)}
	}
	return strategy
}

// bySubnet returns the ranges of the clients that Traefik admits when it tests the first address of an IPv6 client's subnet.
func bySubnet(ranges []netip.Prefix, bits int) (admitted []netip.Prefix) {
	for _, r := range ranges {
		subnet := netip.PrefixFrom(r.Addr(), bits).Masked()
		switch {
		case r.Addr().Is4() || r.Bits() <= bits:
			admitted = append(admitted, r)
		case r.Contains(subnet.Addr()):
			admitted = append(admitted, subnet)
		}
	}
	return admitted
}

func passClientCertificate(o *option) []routing.Step {
	if !o.enabled() {
		return nil
	}
	step := routing.PassClientCertificate{PEM: o.at("pem").flag(false)}
	for _, field := range routing.CertificateFields {
		at := o.at("info")
		for word := range strings.SplitSeq(field, ".") {
			at.enabled()
			at = at.at(word)
		}
		if at.flag(false) {
			step.Fields = append(step.Fields, field)
		}
	}
	return []routing.Step{step}
}
