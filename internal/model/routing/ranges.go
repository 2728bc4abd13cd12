package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// maxRanges limits one list of addresses.
const maxRanges = 1024

// ParseRanges reads IPs and CIDR ranges. There must be at least one.
func ParseRanges(texts ...string) (ranges []netip.Prefix, err error) {
	for _, text := range texts {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if ip, notIP := netip.ParseAddr(text); notIP == nil && ip.Zone() == "" {
			prefix, err = netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen()), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%q is neither an IP nor a CIDR range", text)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, validateRanges(ranges)
}

func validateRanges(ranges []netip.Prefix) error {
	return cmp.Or(
		Ensure(len(ranges) > 0, "the list of addresses is empty"),
		Ensure(len(ranges) <= maxRanges, "the list has more than %d addresses", maxRanges),
		Ensure(lists.Every(ranges, netip.Prefix.IsValid), "an address range is not valid"))
}

// InRanges reports whether an IP is in any of some ranges.
func InRanges(ip netip.Addr, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) })
}

// RangesCover reports whether some ranges hold every address that the others hold.
func RangesCover(ranges, others []netip.Prefix) bool {
	return lists.Every(others, func(other netip.Prefix) bool { return len(without(other, ranges)) == 0 })
}

// DescribeRanges lists the first few of some ranges, and counts the rest.
func DescribeRanges(ranges []netip.Prefix) string {
	const shown = 4
	words := lists.Map(ranges[:min(shown, len(ranges))], netip.Prefix.String)
	if len(ranges) > shown {
		words = append(words, fmt.Sprintf("and %d more", len(ranges)-shown))
	}
	return strings.Join(words, ", ")
}

// Complement returns the ranges that hold every other address.
func Complement(ranges []netip.Prefix) []netip.Prefix {
	return slices.Concat(
		without(netip.PrefixFrom(netip.IPv4Unspecified(), 0), ranges),
		without(netip.PrefixFrom(netip.IPv6Unspecified(), 0), ranges))
}

// without returns what is left of a range once some others are taken out of it.
func without(whole netip.Prefix, ranges []netip.Prefix) []netip.Prefix {
	ranges = slices.DeleteFunc(slices.Clone(ranges), func(p netip.Prefix) bool { return !p.Overlaps(whole) })
	if len(ranges) == 0 {
		return []netip.Prefix{whole}
	}
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Bits() <= whole.Bits() }) {
		return nil
	}
	bits, upper := whole.Bits(), whole.Addr().AsSlice()
	upper[bits/8] |= 0x80 >> (bits % 8)
	upperStart, _ := netip.AddrFromSlice(upper)
	return append(without(netip.PrefixFrom(whole.Addr(), bits+1), ranges), without(netip.PrefixFrom(upperStart, bits+1), ranges)...)
}

// Refused returns the ranges of the clients that a list turns away.
func (s AllowIPs) Refused() []netip.Prefix {
	if s.Deny {
		return s.Ranges
	}
	return Complement(s.Ranges)
}

// ClientLimits returns a step that refuses the clients whom a rule never matches, if there are any.
func (r Rule) ClientLimits() []Step {
	var admitted []netip.Prefix
	for _, match := range r {
		var refused []netip.Prefix
		for _, c := range match {
			if c.Subject == ClientIP {
				refused = append(refused, AllowIPs{Ranges: c.Ranges, Deny: c.Not}.Refused()...)
			}
		}
		if refused == nil {
			return nil
		}
		admitted = append(admitted, Complement(refused)...)
	}
	if len(r) == 0 {
		return nil
	}
	return []Step{AllowIPs{Ranges: admitted}}
}
