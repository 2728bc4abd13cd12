package nativetags

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
)

const maxPathLength = 2048

// urlPath is RFC 3986's path alphabet without "*", which people write when they mean a glob.
var urlPath = regexp.MustCompile(`^(/([A-Za-z0-9._~!$&'()+,;=:@-]|%[0-9A-Fa-f]{2})*)+$`)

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

func splitList(value string) (items []string) {
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func parseNames(value string) ([]string, error) {
	names := splitList(value)
	if len(names) == 0 {
		return nil, errors.New("the list of names is empty")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// parseHosts returns the distinct hosts, none if any host will do, and one that was repeated.
func parseHosts(value string) (hosts []string, repeated string, err error) {
	items := splitList(value)
	if len(items) == 0 {
		return nil, "", errors.New("the list of hosts is empty")
	}
	for _, item := range items {
		host := strings.TrimSuffix(strings.ToLower(item), ".")
		ip, isIP := address.ParseIP(host)
		isName := address.IsHostName(strings.TrimPrefix(host, "*.")) && !strings.HasSuffix(host, ".")
		if host != "*" && !isName && (!isIP || ip.String() != host || !ip.Is4()) {
			return nil, "", fmt.Errorf("%q is not a host: want an ASCII name such as api.example.com or *.example.com, with no scheme, port or path", item)
		}
		if slices.Contains(hosts, host) {
			repeated = host
		} else {
			hosts = append(hosts, host)
		}
	}
	if slices.Contains(hosts, "*") {
		return nil, repeated, nil
	}
	slices.Sort(hosts)
	return hosts, repeated, nil
}

// parsePath returns the path in the form that gateways bring requests into before they match.
func parsePath(value string) (string, error) {
	switch {
	case len(value) > maxPathLength:
		return "", fmt.Errorf("the path is longer than %d bytes", maxPathLength)
	case !strings.HasPrefix(value, "/"):
		return "", fmt.Errorf("path %q does not start with /", value)
	case !urlPath.MatchString(value):
		return "", fmt.Errorf("path %q is not a plain prefix: it takes no pattern or query, and other characters must be percent-encoded", value)
	}
	return path.Clean(value), nil
}
