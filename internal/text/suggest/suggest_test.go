package suggest

import "testing"

func TestClosest(t *testing.T) {
	candidates := []string{"id", "host", "port", "address", "strip_prefix", "instances"}
	for word, want := range map[string]string{
		"addrass":      "address",
		"addr":         "address",
		"prot":         "port",
		"hosts":        "host",
		"ID":           "id",
		"stripPrefix":  "strip_prefix",
		"strip-prefix": "strip_prefix",
		"instance":     "instances",
		"ip":           "",
		"path":         "",
		"colour":       "",
		"":             "",
	} {
		if got := Closest(word, candidates); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}
