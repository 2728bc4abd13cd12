package certfiles

import (
	"fmt"
	"time"
)

// CheckPeriod says why a certificate is not valid now. It returns nil if it is.
func CheckPeriod(notBefore, notAfter, now time.Time) error {
	switch {
	case now.After(notAfter):
		return fmt.Errorf("it expired at %s", notAfter.UTC().Format(time.RFC3339))
	case now.Before(notBefore):
		return fmt.Errorf("it is not valid before %s", notBefore.UTC().Format(time.RFC3339))
	}
	return nil
}
