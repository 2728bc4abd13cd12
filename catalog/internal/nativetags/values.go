package nativetags

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
)

func parseNumber(value string, least uint16) (uint16, error) {
	number, err := strconv.ParseUint(value, 10, 16)
	if err != nil || uint16(number) < least {
		return 0, fmt.Errorf("%q is not a number from %d to 65535", value, least)
	}
	return uint16(number), nil
}

func parseIP(value string) (netip.Addr, error) {
	ip, ok := address.ParseIP(value)
	if !ok {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address", value)
	}
	return ip, nil
}

// parseNames returns the distinct names of a list, sorted.
func parseNames(value string) ([]string, error) {
	var names []string
	for item := range strings.SplitSeq(value, ",") {
		if name := strings.TrimSpace(item); name != "" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("the list of names is empty")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
