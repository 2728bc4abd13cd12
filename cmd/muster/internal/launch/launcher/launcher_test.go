package launcher

import (
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestControlCharactersAreEscaped(t *testing.T) {
	const text = "a\n\"\\"
	if got, want := unitWord(text), `"a\x0a\"\\"`; got != want {
		t.Errorf("systemd: got %s, want %s", got, want)
	}
	if got, want := hclString(text), `"a\u000a\"\\"`; got != want {
		t.Errorf("HCL: got %s, want %s", got, want)
	}
}

func TestTaskNamesDifferAndAreFileNames(t *testing.T) {
	long, owners := strings.Repeat("a", 300), map[string]catalog.ProxyIdentity{}
	for _, proxy := range []catalog.ProxyIdentity{
		{}, {SidecarFor: "a-b"}, {SidecarFor: "a/b"}, {SidecarFor: "a.b"}, {ID: "a-b"}, {Gateway: "a-b"}, {ID: long}, {ID: long + "a"},
	} {
		name := taskName(proxy)
		if other, taken := owners[name]; taken || strings.ContainsAny(name, "/.") || len(name) > 64 {
			t.Errorf("%+v is named %q; %+v had that name before", proxy, name, other)
		}
		owners[name] = proxy
	}
}
