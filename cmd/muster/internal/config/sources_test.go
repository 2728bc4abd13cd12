package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Each registered kind gets this test: its first flag alone must give a source that opens, under the registered name.
func TestTheFirstFlagOfEachKindOfSourceTurnsItOn(t *testing.T) {
	const value = "127.0.0.1:1"
	for field := range reflect.TypeFor[SourceKeys]().Fields() {
		if !field.Type.Implements(reflect.TypeFor[sourceKind]()) {
			t.Fatalf("%s has no sources method", field.Type)
		}
		flag := firstFlagOf(field.Tag.Get("yaml")).flag
		c := invocation{flags: "--" + flag + "=" + value}.mustLoad(t, Sources)
		writeFile(t, value, "services: []")
		opened, err := c.OpenSources()
		if err != nil || !c.HasSource() || len(opened) != 1 || !slices.Equal(c.SourceNames(), []string{opened[0].Name()}) {
			t.Errorf("--%s gives the names %v and %d sources: %v", flag, c.SourceNames(), len(opened), err)
		}
		if !strings.Contains(NoSourceError().Error(), "--"+flag+" ") {
			t.Errorf("%v: it lacks --%s", NoSourceError(), flag)
		}
	}
}

func TestSourcesAreInOrderOfPrecedence(t *testing.T) {
	for flags, want := range map[string]string{
		"--marathon-kv m --marathon m --nomad n --consul c --file b --file a": "file:b file:a consul nomad marathon marathon-kv",
		"--consul c --consul-kv-only --marathon-kv m":                         "marathon-kv",
	} {
		if got := strings.Join(invocation{flags: flags}.mustLoad(t, Sources).SourceNames(), " "); got != want {
			t.Errorf("%s: got %s, want %s", flags, got, want)
		}
	}
}

func TestSecretsOfSourcesHaveNoKey(t *testing.T) {
	for _, file := range []string{"consul: {token: a}", "nomad: {token: a}", "marathon: {password: a}"} {
		if _, err := (invocation{file: file}).load(t, Sources); err == nil || !strings.Contains(err.Error(), "unknown key") {
			t.Errorf("%s: got %v", file, err)
		}
	}
}
