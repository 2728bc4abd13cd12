package server

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

func TestAFrozenTraefikFileIsSavedWithoutItsKeysAndFindsThemAgain(t *testing.T) {
	const pem = "-----BEGIN PRIVATE KEY-----\nSECRET\n-----END PRIVATE KEY-----\n"
	live := fleet.TraefikFiles{
		Documents: []fleet.TraefikDocument{{Root: &yamlfile.Tree{Children: []*yamlfile.Tree{{Key: "keyFile", Value: pem}}}}},
		Named:     map[string]fleet.File{pem: {Content: pem}, "client.key": {Content: pem}},
	}
	saved := withoutPrivateKeys(live)
	if text, err := json.Marshal(saved); err != nil || strings.Contains(string(text), "SECRET") { //nolint:musttag // It is only searched.
		t.Fatalf("%s is saved: %v", text, err)
	}
	restored := withLiveContent(saved, live)
	for _, name := range []string{restored.Documents[0].Root.Children[0].Value, "client.key"} {
		if restored.Named[name].Content != pem {
			t.Errorf("%s has no key", name)
		}
	}
}
