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
	// Every proxy makes its own checks, so a short interval is multiplied by their number.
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

// A check that cannot be made counts as failed, so the keys that say what to check are vital.
var checkKeys = map[string]instanceKey{
	"check.type": {vital: true, read: func(s *Settings, value string) error {
		kind := routing.CheckType(strings.ToLower(value))
		if !slices.Contains([]routing.CheckType{routing.HTTPCheck, routing.TCPCheck, routing.GRPCCheck}, kind) {
			return fmt.Errorf("%q is not a type of check: want http, tcp or grpc", value)
		}
		s.Check.Type = kind
		return nil
	}},
	"check.path": {vital: true, read: func(s *Settings, value string) error {
		if !strings.HasPrefix(value, "/") || len(value) > routing.MaxTextLength || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("want a path that starts with /, of at most %d ASCII characters and with no spaces", routing.MaxTextLength)
		}
		s.Check.Path = value
		return nil
	}},
	"check.address_mode": {vital: true, read: func(s *Settings, value string) error {
		return s.Check.Address.Mode.UnmarshalText([]byte(value))
	}},
	"check.port": {vital: true, read: func(s *Settings, value string) (err error) {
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
		s.Mistakes = append(s.Mistakes, Mistake{
			Cause:    "its muster.check.* tags do not say what to check",
			Fix:      "add muster.check.path or muster.check.type; until then only the catalog's checks count",
			Severity: catalog.SeverityWarning,
		})
		return
	case c.Type == "" && c.Path == "":
		c.Type = routing.TCPCheck
	case c.Type == "" || c.Type == routing.HTTPCheck:
		c.Type, c.Path = routing.HTTPCheck, cmp.Or(c.Path, "/")
	case c.Path != "":
		c.Path = ""
		s.Mistakes = append(s.Mistakes, Mistake{Cause: fmt.Sprintf("a %s check has no use for muster.check.path", c.Type), Fix: "remove that tag; it is ignored", Severity: catalog.SeverityWarning})
	}
	c.Interval, c.Timeout = cmp.Or(c.Interval, defaultCheckInterval), cmp.Or(c.Timeout, defaultCheckTimeout)
}
