package nativetags

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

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
	// Address is unset for a check on the pair that carries traffic.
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
	"check.port": {required: true, read: func(s *Settings, value string) (err error) {
		s.Check.Address.Port, err = address.ParsePort(value)
		return err
	}},
	"check.interval": {read: func(s *Settings, value string) (err error) {
		s.Check.Interval, err = parseCheckDuration(value)
		return err
	}},
	"check.timeout": {read: func(s *Settings, value string) (err error) {
		s.Check.Timeout, err = parseCheckDuration(value)
		return err
	}},
	"check.ignore_catalog": {read: func(s *Settings, value string) (err error) {
		s.Check.IgnoreCatalog, err = yamlfile.ParseBool(value)
		return err
	}},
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
