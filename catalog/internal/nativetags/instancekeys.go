package nativetags

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// instanceKey is a tag that is about the instance, not about a route.
type instanceKey struct {
	read func(s *Settings, value string) error
	// required marks the keys that decide whether and where the instance is dialled. With a mistake in one it gets no traffic.
	required bool
	// cost is what a mistake in any other key means, if more than that the tag is ignored.
	cost cost
}

// into returns a reader that parses a value into a field of the settings.
func into[T any](parse func(string) (T, error), field func(*Settings) *T) func(*Settings, string) error {
	return func(s *Settings, value string) (err error) {
		*field(s), err = parse(value)
		return err
	}
}

var instanceKeys = map[string]instanceKey{
	"enable": {required: true, read: func(s *Settings, value string) error {
		enabled, err := yamlfile.ParseBool(value)
		s.Disabled = err == nil && !enabled
		return err
	}},
	"protocol": {read: func(s *Settings, value string) error {
		return s.Protocol.UnmarshalText([]byte(value))
	}},
	"weight": {read: func(s *Settings, value string) error {
		weight, err := parseNumber(value, 0)
		if err == nil {
			s.Weight = &weight
		}
		return err
	}},
	"address_mode": {required: true, read: func(s *Settings, value string) error {
		return s.Address.Mode.UnmarshalText([]byte(value))
	}},
	"port":           {required: true, read: into(address.ParsePort, func(s *Settings) *address.Port { return &s.Address.Port })},
	"canary":         {required: true, read: into(yamlfile.ParseBool, func(s *Settings) *bool { return &s.Canary })},
	"canary.percent": {read: readCanaryPercent, cost: cost{meanwhile: "it counts as 0"}},
	"prefer":         {read: readPreference},
	"allow": {read: func(s *Settings, value string) error {
		s.Restricted = true
		names, err := parseNames(value)
		for _, name := range names {
			// Parse fills in the namespace.
			namespace, service, qualified := strings.Cut(name, "/")
			if !qualified {
				namespace, service = "", name
			}
			if service == "" || qualified && namespace == "" || strings.ContainsFunc(name, unicode.IsControl) {
				s.Allow = nil
				return fmt.Errorf("%q is not a service: want NAME or NAMESPACE/NAME", name)
			}
			s.Allow = append(s.Allow, catalog.ServiceName{Namespace: namespace, Name: service})
		}
		return err
	}, cost: cost{meanwhile: "nobody may call it"}},
	"routed_by": {
		read: into(parseNames, func(s *Settings) *[]string { return &s.RoutedBy }),
		cost: cost{meanwhile: "no other service's route may lead to it"},
	},
	"sidecar.access_log": {read: func(s *Settings, value string) error {
		return s.SidecarLog.UnmarshalText([]byte(value))
	}},
	"sidecar.port":        {required: true, read: into(address.ParsePort, func(s *Settings) *address.Port { return &s.SidecarPort })},
	"sidecar.bind":        {required: true, read: into(parseIP, func(s *Settings) *netip.Addr { return &s.SidecarBind })},
	"sidecar.app_address": {required: true, read: into(parseIP, func(s *Settings) *netip.Addr { return &s.SidecarApp })},
}

const (
	defaultCheckInterval = 5 * time.Second
	defaultCheckTimeout  = 2 * time.Second
	// shortestCheckDuration bounds the load of checks, which every proxy makes for itself.
	shortestCheckDuration = 100 * time.Millisecond
	longestCheckDuration  = time.Hour
)

// Check is a health check that Envoy is to make. The zero value is none.
type Check struct {
	routing.Check
	// Address is unset for a check on the address that carries traffic.
	Address       address.Demand
	IgnoreCatalog bool
}

// checkKeys are the muster.check.* tags. A check that cannot be made counts as failed, so those that say what to check are required.
var checkKeys = map[string]instanceKey{
	"check.type": {required: true, read: func(s *Settings, value string) error {
		kind := routing.CheckType(strings.ToLower(value))
		if !slices.Contains([]routing.CheckType{routing.HTTPCheck, routing.TCPCheck, routing.GRPCCheck}, kind) {
			return fmt.Errorf("%q is not a type of check: want http, tcp or grpc", value)
		}
		s.Check.Type = kind
		return nil
	}},
	"check.path": {required: true, read: func(s *Settings, value string) error {
		isPlain := !strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' })
		if !strings.HasPrefix(value, "/") || len(value) > routing.MaxTextLength || !isPlain {
			return fmt.Errorf("want a path that starts with /, of at most %d ASCII characters and with no spaces", routing.MaxTextLength)
		}
		s.Check.Path = value
		return nil
	}},
	"check.address_mode": {required: true, read: func(s *Settings, value string) error {
		return s.Check.Address.Mode.UnmarshalText([]byte(value))
	}},
	"check.port":           {required: true, read: into(address.ParsePort, func(s *Settings) *address.Port { return &s.Check.Address.Port })},
	"check.interval":       {read: into(parseCheckDuration, func(s *Settings) *time.Duration { return &s.Check.Interval })},
	"check.timeout":        {read: into(parseCheckDuration, func(s *Settings) *time.Duration { return &s.Check.Timeout })},
	"check.ignore_catalog": {read: into(yamlfile.ParseBool, func(s *Settings) *bool { return &s.Check.IgnoreCatalog })},
}

func parseCheckDuration(value string) (time.Duration, error) {
	duration, err := time.ParseDuration(value)
	if err != nil || duration < shortestCheckDuration || duration > longestCheckDuration {
		return 0, errors.New("want a duration from 100ms to 1h, with its unit")
	}
	return duration, nil
}

// finishCheck fills in the defaults, once all tags have been read.
func (s *Settings) finishCheck() {
	c := &s.Check
	c.Elsewhere = c.Address != address.Demand{}
	switch {
	case *c == Check{} || s.Unusable != "":
		*c = Check{}
		return
	case c.Type == "" && c.Path == "" && !c.Elsewhere:
		*c = Check{}
		s.report(catalog.SeverityWarning, "its muster.check.* tags do not say what to check",
			"add muster.check.path or muster.check.type; until then only the catalog's checks count")
		return
	case c.Type == "" && c.Path == "":
		c.Type = routing.TCPCheck
	case c.Type == "" || c.Type == routing.HTTPCheck:
		c.Type, c.Path = routing.HTTPCheck, cmp.Or(c.Path, "/")
	case c.Path != "":
		c.Path = ""
		s.report(catalog.SeverityWarning, fmt.Sprintf("a %s check has no use for muster.check.path", c.Type), "remove that tag; it is ignored")
	}
	c.Interval, c.Timeout = cmp.Or(c.Interval, defaultCheckInterval), cmp.Or(c.Timeout, defaultCheckTimeout)
}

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
	names := lists.Filter(lists.Map(strings.Split(value, ","), strings.TrimSpace), func(name string) bool { return name != "" })
	if len(names) == 0 {
		return nil, errors.New("the list of names is empty")
	}
	return lists.SortedSet(names), nil
}
