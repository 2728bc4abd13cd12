package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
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
	switch {
	case len(ranges) == 0:
		return errors.New("the list of addresses is empty")
	case len(ranges) > maxRanges:
		return fmt.Errorf("the list has more than %d addresses", maxRanges)
	case slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return !p.IsValid() }):
		return errors.New("an address range is not valid")
	}
	return nil
}

// InRanges reports whether an IP is in any of some ranges.
func InRanges(ip netip.Addr, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) })
}

// RangesCover reports whether some ranges hold every address that the others hold.
func RangesCover(ranges, others []netip.Prefix) bool {
	return !slices.ContainsFunc(others, func(other netip.Prefix) bool { return len(without(other, ranges)) > 0 })
}

// DescribeRanges lists the first few of some ranges, and counts the rest.
func DescribeRanges(ranges []netip.Prefix) string {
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
