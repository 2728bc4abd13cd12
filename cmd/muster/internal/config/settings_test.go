package config

import (
	"encoding"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/netaddr"
)

// Reflection overlooks a tag that is misspelt, so this test does the compiler's work.
func TestTagsAreWellFormed(t *testing.T) {
	const group = `(sources|rules|server|client|identity|bootstrap|launch|authority|all)`
	forms := map[string]string{
		"yaml": `[a-z][a-z0-9_]*`, "null": `refused`, "json": `,omitzero`, "reload": `live|ignore|warn`, "for": group + `(,` + group + `)*`, "path": `.+`,
		"flag": `[a-z]+(-[a-z]+)*(,(list|repeated|none|positive))*`, "help": `[^<>]*(<[^<>]+>[^<>]*)?`,
	}
	flags := map[string]bool{"config": true}
	for _, s := range settings {
		if isRouteKey(s) {
			continue
		}
		for _, match := range regexp.MustCompile(`(\w+):"([^"]*)"`).FindAllStringSubmatch(string(s.Tag), -1) {
			if form, known := forms[match[1]]; !known || !regexp.MustCompile(`^(`+form+`)$`).MatchString(match[2]) {
				t.Errorf("%s: %s is not understood", s.Name, match[0])
			}
		}
		if kind, tagged := s.Tag.Lookup("path"); tagged && pathResolvers[kind] == nil {
			t.Errorf("%s: there is no path resolver %q", s.key, kind)
		}
		if s.Tag.Get("reload") != "" && (s.Anonymous || isInList(s)) {
			t.Errorf("%s: a reload tag has no effect on an embedded struct, or within a list", s.Name)
		}
		if s.flag == "" {
			continue
		}
		if flags[s.flag] || s.groups == 0 || s.usage() == "" || (s.Type.Kind() == reflect.Bool) == strings.Contains(s.usage(), "`") {
			t.Errorf("--%s needs a name of its own, a group, and help that names its value if it takes one", s.flag)
		}
		if isInList(s) && s.parent.key != "gateways" {
			t.Errorf("--%s: of the keys within lists, only a fleet's own can have a flag", s.flag)
		}
		flags[s.flag] = true
	}
	for flag := range customFlags {
		if !flags[flag] {
			t.Errorf("--%s has a parser, but no field", flag)
		}
	}
}

func isInList(s *setting) bool {
	return s.parent != root && (s.parent.Type.Kind() == reflect.Slice || isInList(s.parent))
}

// isRouteKey reports whether a key is one of those that routes share with service tags, which name no files.
func isRouteKey(s *setting) bool {
	return s != root && (s.parent.key == "gateways.routes" || s.parent.key == "gateways.middlewares" || isRouteKey(s.parent))
}

func isLeaf(s *setting) bool { return s.Tag.Get("yaml") != "" && len(s.children) == 0 }

func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// put writes a value other than zero into a setting of c, and makes an item for each list on the way to it.
func put(c *Config, s *setting) reflect.Value {
	if s == root {
		return reflect.ValueOf(c).Elem()
	}
	value := put(c, s.parent).FieldByIndex(s.Index)
	if value.Kind() == reflect.Pointer {
		value.Set(reflect.New(value.Type().Elem()))
		value = value.Elem()
	}
	if value.Kind() == reflect.Slice {
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		value = value.Index(0)
	}
	switch {
	case value.Kind() == reflect.String:
		value.SetString("a/b")
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Type() == reflect.TypeFor[map[string]string]():
		value.Set(reflect.ValueOf(map[string]string{"a": "b"}))
	case value.CanInt():
		value.SetInt(7)
	case value.CanUint():
		value.SetUint(7)
	case value.Type().ConvertibleTo(reflect.TypeFor[netaddr.Address]()):
		value.FieldByName("Socket").SetString("a/b")
	case value.Type() == reflect.TypeFor[BindAddress]():
		_ = value.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(":7"))
	}
	return value
}

func TestEveryKeyThatLooksLikeAPathSaysWhetherItIsOne(t *testing.T) {
	pathName, pathHelp := regexp.MustCompile(`(^|[._])(file|dir|folder|path|socket|source)s?$`), regexp.MustCompile(`<(FILE|DIR|PATH)>`)
	folder := t.TempDir()
	for _, s := range settings {
		if !isLeaf(s) || isRouteKey(s) {
			continue
		}
		isAddress := element(s.Type).ConvertibleTo(reflect.TypeFor[netaddr.Address]())
		kind := s.Tag.Get("path")
		if kind == "" && (isAddress || pathName.MatchString(s.key) || pathHelp.MatchString(s.Tag.Get("help"))) {
			t.Errorf(`%s needs a path tag: "no" if it does not start at the file's folder`, s.key)
		}
		c := Default()
		value := put(c, s)
		if kind == "source" {
			value.SetString("file:a/b")
		}
		c.resolvePaths(folder)
		if moved := strings.Contains(fmt.Sprint(value), filepath.Join(folder, "a/b")); moved != (kind != "" && kind != "no") {
			t.Errorf("%s, with the path tag %q, became %v", s.key, kind, value)
		}
	}
}

func TestWhatIsNotAPathStaysAsItIs(t *testing.T) {
	c := Default()
	c.StateDir, c.Pools = NoStateDir, []Pool{{Members: []PoolMember{{Source: "consul"}}}}
	c.resolvePaths("/etc")
	if c.StateDir != NoStateDir || c.Pools[0].Members[0].Source != "consul" || c.CA.Dir != "" {
		t.Errorf("got %q, %q and %q", c.StateDir, c.Pools[0].Members[0].Source, c.CA.Dir)
	}
}

// A key that is added to neither list here must need a restart, as an error.
func TestEveryKeyNeedsARestartUnlessItIsKnownNotTo(t *testing.T) {
	noRestart := []string{
		"address_mode", "allow_loopback", "auth.certificates", "auth.grpc_clients", "auth.tokens", "ca.leaf_ttl", "default_policy", "envoy",
		"gateways", "http.strict", "http.upgrades", "insecure", "mesh", "pools", "sidecars", "source_wait", "tagged_address", "verbosity",
	}
	onlyWarn := []string{"dns_refresh", "hold_time", "log_format", "state_dir", "streams"}
	for _, s := range settings {
		if !isLeaf(s) || isRouteKey(s) {
			continue
		}
		covers := func(section string) bool { return strings.HasPrefix(s.key+".", section+".") }
		next := Default()
		put(next, s)
		keys, severity := NeedRestart(Default(), next)
		switch {
		case slices.ContainsFunc(noRestart, covers):
			if len(keys) > 0 {
				t.Errorf("a change to %s needs a restart for %v", s.key, keys)
			}
		case len(keys) != 1 || !covers(keys[0]):
			t.Errorf("a change to %s needs a restart for %v, want just that key or its section", s.key, keys)
		case (severity == catalog.SeverityWarning) != slices.ContainsFunc(onlyWarn, covers):
			t.Errorf("a change to %s has the severity %v", s.key, severity)
		}
	}
}

func TestNeedRestart(t *testing.T) {
	for _, test := range []struct{ started, next, want string }{
		{"files: a", "files: a\nlog_format: text\nstreams: {max: 50000, rate: 0}\nadmin_hosts: []", ""},
		{"hold_time: 1s", "\n\nhold_time: 1s", ""},
		{"files: [a, b]", "files: [b, a]", "files"},
		{"files: a", "files: a\nhold_time: 0\npprof: true\nca: {dir: b, leaf_ttl: 1h}\nconsul: {address: c, datacenter: d}", "ca.dir, consul, hold_time, pprof"},
		{"files: a", "files: a\naddress_mode: host", ""},
		{"marathon: {urls: m}", "marathon: {urls: m}\naddress_mode: driver", ""},
		{"marathon: {urls: m}", "marathon: {urls: m}\naddress_mode: host", "address_mode (for Marathon's tasks)"},
	} {
		keys, _ := NeedRestart(invocation{file: test.started}.mustLoad(t, Server), invocation{file: test.next}.mustLoad(t, Server))
		if got := strings.Join(keys, ", "); got != test.want {
			t.Errorf("from %q to %q: got %q, want %q", test.started, test.next, got, test.want)
		}
	}
}
