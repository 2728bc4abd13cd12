package nativetags

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/merged"
)

var percentForm = regexp.MustCompile(`^\d{1,3}(\.\d{1,2})?%?$`)

func parsePercent(value string) (merged.Percent, error) {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(value, "%"), 64)
	if err != nil || !percentForm.MatchString(value) || percent > 100 {
		return merged.Percent{}, fmt.Errorf("%q is not a percentage: want a number from 0 to 100, with up to two decimals", value)
	}
	return merged.Percent{IsSet: true, Hundredths: uint16(math.Round(percent * 100))}, nil
}

// readCanaryPercent takes a share that cannot be read for 0. Were it ignored, canaries might get a share by their number.
func readCanaryPercent(s *Settings, value string) (err error) {
	s.Balancing.CanaryPercent, err = parsePercent(value)
	s.Balancing.CanaryPercent.IsSet = true
	return err
}

func readPreference(s *Settings, value string) error {
	return s.Balancing.Prefer.UnmarshalText([]byte(value))
}
