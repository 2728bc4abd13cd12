// Package dialecttest has the assertions that the parsers' tests share.
package dialecttest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

// ExpectEqual takes an empty list for a missing one.
func ExpectEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Prefix{}, netip.Addr{}, routing.PathEdit{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// ExpectMistake wants one mistake that holds the text, or none if the text is empty.
func ExpectMistake(t *testing.T, reading dialect.Reading, want string) {
	t.Helper()
	if len(reading.Mistakes) != min(len(want), 1) || !strings.Contains(fmt.Sprint(reading.Mistakes), want) {
		t.Errorf("mistakes are %v, want %q", reading.Mistakes, want)
	}
}
