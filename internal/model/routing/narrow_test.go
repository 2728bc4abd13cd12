package routing

import (
	"net/netip"
	"testing"
)

func TestNarrows(t *testing.T) {
	ranges := func(texts ...string) []netip.Prefix {
		parsed, err := ParseRanges(texts...)
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	allow := func(texts ...string) []Step { return []Step{AllowIPs{Ranges: ranges(texts...)}} }
	deny := func(texts ...string) []Step { return []Step{AllowIPs{Ranges: ranges(texts...), Deny: true}} }
	users := func(list ...User) []Step { return []Step{BasicAuth{Users: list}} }
	from := func(text string, not bool) Condition {
		return Condition{Subject: ClientIP, Test: Within, Ranges: ranges(text), Not: not}
	}
	ann, bob := User{"ann", "1"}, User{"bob", "2"}
	for name, test := range map[string]struct {
		a, b []Step
		// forth is whether b narrows a, and back whether a narrows b.
		forth, back bool
	}{
		"no access rule":        {nil, []Step{Compress{}, Timeout{}}, false, false},
		"a first list":          {nil, allow("10.0.0.0/8"), true, false},
		"a smaller range":       {allow("10.0.0.0/8"), allow("10.1.0.0/16"), true, false},
		"the same, in halves":   {allow("10.0.0.0/8"), allow("10.128.0.0/9", "10.0.0.0/9"), false, false},
		"another range":         {allow("10.0.0.0/8"), allow("192.0.2.1"), true, true},
		"without IPv6":          {allow("0.0.0.0/0", "::/0"), allow("0.0.0.0/0"), true, false},
		"a longer deny list":    {deny("10.0.0.1"), deny("10.0.0.1", "10.0.0.2"), true, false},
		"a deny outside a list": {deny("192.0.2.1"), allow("10.0.0.0/8"), true, false},
		"another depth":         {allow("10.0.0.1"), []Step{AllowIPs{Ranges: ranges("10.0.0.1"), Depth: 1}}, true, true},
		"a user less":           {users(ann, bob), users(bob), true, false},
		"another password":      {users(ann), users(User{"ann", "3"}), true, true},
		"forward auth":          {nil, []Step{ForwardAuth{Path: "/a"}}, true, false},
		"another auth server":   {[]Step{ForwardAuth{Path: "/a"}}, []Step{ForwardAuth{Path: "/b"}}, true, true},
		"a refusal":             {allow("10.0.0.1"), []Step{Refuse{}}, true, false},
		"a rule on the client":  {Always().ClientLimits(), When(from("10.0.0.0/8", false)).ClientLimits(), true, false},
		"a further exception": {
			When(from("10.0.0.0/8", false)).ClientLimits(), When(from("10.0.0.0/8", false), from("10.0.0.1", true)).ClientLimits(), true, false,
		},
		"an alternative less": {
			Rule{{from("10.0.0.1", false)}, {from("10.0.0.2", false)}}.ClientLimits(), When(from("10.0.0.2", false)).ClientLimits(), true, false,
		},
	} {
		if forth, back := Narrows(test.a, test.b), Narrows(test.b, test.a); forth != test.forth || back != test.back {
			t.Errorf("%s: it narrows %t, and the way back %t", name, forth, back)
		}
	}
}
