package routing

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

func wholly(t rapid.TB, pattern, text string) bool {
	t.Helper()
	compiled, err := regexp.Compile("^(?:" + pattern + ")$")
	if err != nil {
		t.Fatalf("%s: %v", pattern, err)
	}
	return compiled.MatchString(text)
}

func wordOf(t *rapid.T, label string, least int, parts ...string) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), least, 4).Draw(t, label), "")
}

func anyRegex(t *rapid.T) string {
	alternative := func() string {
		return rapid.SampledFrom([]string{"", "^"}).Draw(t, "start") +
			wordOf(t, "atoms", 0, "a", "b", `\.`, "/", ".", ".*", ".+", `\d+`, "[^a]", "[a-b]{2}", "(a|1)", "b?", `\W`) +
			rapid.SampledFrom([]string{"", "$"}).Draw(t, "end")
	}
	if rapid.Bool().Draw(t, "two") {
		return alternative() + "|" + alternative()
	}
	return alternative()
}

func TestAPatternSeesOnlyItsPartOfAHeader(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		regex := anyRegex(t)
		meant := regexp.MustCompile(regex)
		host, port := wordOf(t, "host", 1, "a", "B", ".", "1"), rapid.SampledFrom([]string{"", ":1", ":11"}).Draw(t, "port")
		path, value := "/"+wordOf(t, "path", 0, "a", "b", "/", ".", "1"), wordOf(t, "value", 0, "a", "b", ".", "1")
		query := wordOf(t, "before", 0, "x=a&", "kk=b&") + "k=" + value + wordOf(t, "after", 0, "&x=a", "&ak=b")
		for _, c := range []struct {
			condition     Condition
			header, meant string
		}{
			{HostMatches(regex), host + port, strings.ToLower(host)},
			{PathMatches(regex), path, path},
			{PathMatches(regex), path + "?" + query, path},
			{QueryMatches("k", regex), path + "?" + query, value},
			{HeaderMatches("k", regex), value, value},
		} {
			if got, want := wholly(t, c.condition.Pattern(), c.header), meant.MatchString(c.meant); got != want {
				t.Fatalf("%s on %q: got %t by %s", c.condition, c.header, got, c.condition.Pattern())
			}
		}
	})
}

func TestPatternsOfLiterals(t *testing.T) {
	for _, c := range []struct {
		condition Condition
		yes, no   string
	}{
		{HostIs("A.test."), "a.test A.TEST:80", "axtest b.a.test a.test.b"},
		{HostIs("::1"), "[::1] [::1]:80", "[::11]"},
		{HostUnder("a.test"), "b.a.test c.b.a.test:1", "a.test ba.test"},
		{PathIs("/a b"), "/a%20b /a%20b?c", "/a%20b/ /a"},
		{PathUnder("/é"), "/%C3%A9 /%c3%a9/x", "/%C3%A9x"},
		{PathUnder("/a/"), "/a /a/b /a?b", "/ab /b/a"},
		{PathStartsWith("/a"), "/a /ab", "/b?/a"},
		{QueryIs("k", "a b/"), "/?k=a+b/ /?x&k=1&k=a%20b%2f", "/?k=a+b /k=a+b/ /?kk=a+b/"},
		{QueryIs("k", ""), "/?k /?k=&x", "/?k=1 /?kk"},
		{QueryExists("k"), "/?k /?x&k=1", "/ /?kk=1 /?x=k"},
	} {
		for text := range strings.FieldsSeq(c.yes + " " + c.no) {
			if got := wholly(t, c.condition.Pattern(), text); got != slices.Contains(strings.Fields(c.yes), text) {
				t.Errorf("%s on %s: got %t", c.condition, text, got)
			}
		}
	}
	if !wholly(t, QueryIs("é", "&").Pattern(), "/?"+url.Values{"é": {"&"}}.Encode()) {
		t.Error("an encoded query does not match")
	}
}

func TestRegexesThatEnvoyWouldRefuse(t *testing.T) {
	for regex, want := range map[string]string{
		strings.Repeat("a", MaxRegexLength+1): "longer than",
		`(.{30}){30}`:                         "too large",
		`\pL{100}`:                            "too large",
		`é`:                                   "beyond ASCII",
		`(?=a)`:                               "error parsing",
	} {
		if err := ValidateRegex(regex); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want %q", regex, err, want)
		}
	}
}

func TestComplementHoldsEveryOtherAddress(t *testing.T) {
	ip := rapid.Custom(func(t *rapid.T) netip.Addr {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		address, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 128}), size, size).Draw(t, "bytes"))
		return address
	})
	seeded.Check(t, func(t *rapid.T) {
		var ranges []netip.Prefix
		for _, address := range rapid.SliceOfN(ip, 1, 4).Draw(t, "starts") {
			ranges = append(ranges, netip.PrefixFrom(address, rapid.IntRange(0, address.BitLen()).Draw(t, "bits")).Masked())
		}
		client := ip.Draw(t, "client")
		has := func(p netip.Prefix) bool { return p.Contains(client) }
		if slices.ContainsFunc(ranges, has) == slices.ContainsFunc(Complement(ranges), has) {
			t.Fatalf("%s is in both or neither of %v and its complement", client, ranges)
		}
	})
}
