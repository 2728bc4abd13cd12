package main

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/testutil/manualtest"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func writeExample(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "example.yaml")
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadFlags(args ...string) (*config.Config, error) {
	flags := pflag.NewFlagSet("example", pflag.ContinueOnError)
	loader := config.NewLoader(flags, config.Sources|config.Rules)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	return loader.Load()
}

// A configuration is loaded but never run: the hosts and the files that it names are made up.
func loadConfiguration(t *testing.T, content string) error {
	t.Helper()
	c, err := loadFlags("--config", writeExample(t, content))
	if err != nil {
		return err
	}
	return errors.Join(server.Check(c), credentials.CheckExposure(c))
}

func TestExampleConfigurationsLoad(t *testing.T) {
	for _, example := range manualtest.Configurations(t) {
		if err := loadConfiguration(t, example.Text); err != nil {
			t.Errorf("%s: %v", example.Place, err)
		}
	}
}

func TestExampleCatalogsHaveNoProblem(t *testing.T) {
	ca := t.TempDir()
	initCA := exec.CommandContext(t.Context(), "muster", "ca", "init", "--ca-dir", ca)
	initCA.Env = append(os.Environ(), noExitDelay)
	if output, err := initCA.CombinedOutput(); err != nil {
		t.Fatalf("muster ca init: %v\n%s", err, output)
	}
	for _, example := range manualtest.Catalogs(t) {
		t.Run(example.Place, func(t *testing.T) {
			c, err := loadFlags("--file", writeExample(t, example.Text), "--gateway", "edge=127.0.0.1:8000", "--ca-dir", ca)
			if err != nil {
				t.Fatal(err)
			}
			p, err := server.New(c, zap.NewNop())
			if err != nil {
				t.Fatal(err)
			}
			if err := p.Read(t.Context()); err != nil || len(p.Problems()) > 0 {
				t.Errorf("error %v, problems %+v", err, p.Problems())
			}
		})
	}
}

// A flag that sets a key is described in that key's row, and any other with its command.
func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	t.Parallel()
	manual := readFile(t, inRepository(t, "docs/reference/commands.md"))
	keys := readFile(t, inRepository(t, "docs/reference/configuration.md"))
	ownPages := map[string]string{
		"explain": readFile(t, inRepository(t, "docs/reference/explain.md")), "top": readFile(t, inRepository(t, "docs/reference/top.md")),
	}
	for _, command := range inHelp(t, `(?m)^  ([a-z]+)  `, "--help") {
		if !strings.Contains(manual, "`muster "+command) {
			t.Errorf("docs/reference/commands.md lacks muster %s", command)
		}
		for _, flag := range inHelp(t, `(?m)^  (?:-\w,|   ) (--[a-z-]+)`, command, "--help") {
			withCommand := regexp.MustCompile("`" + flag + "[` ]").MatchString(manual + ownPages[command])
			if !withCommand && !strings.Contains(keys, "| `"+flag+"` |") {
				t.Errorf("neither commands.md nor configuration.md in docs/reference has %s of muster %s", flag, command)
			}
		}
	}
}

func inHelp(t *testing.T, pattern string, args ...string) (names []string) {
	t.Helper()
	process := exec.CommandContext(t.Context(), "muster", args...)
	process.Env = append(os.Environ(), noExitDelay)
	help, err := process.Output()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(help), -1) {
		names = append(names, match[1])
	}
	if err != nil || len(names) == 0 {
		t.Fatalf("muster %v: %v; want matches for %s in:\n%s", args, err, pattern, help)
	}
	return names
}

func TestEveryConfigurationKeyIsDocumented(t *testing.T) {
	manual := readFile(t, inRepository(t, "docs/reference/configuration.md"))
	keys := keysOf(reflect.TypeFor[config.Config]())
	if !slices.Contains(keys, "consul.address") || !slices.Contains(keys, "gateways[].listeners[].name") {
		t.Errorf("found only the keys %v", keys)
	}
	for _, key := range keys {
		if !strings.Contains(manual, "| `"+key+"` |") {
			t.Errorf("docs/reference/configuration.md has no row for %s", key)
		}
	}
}

// keysOf lists the keys that hold values, in the form gateways[].listeners[].name.
func keysOf(section reflect.Type) (keys []string) {
	for field := range section.Fields() {
		key, kind, separator := field.Tag.Get("yaml"), field.Type, "."
		// The keys that a route embeds are those of the tags, and are documented with them.
		if field.Anonymous && path.Base(kind.PkgPath()) != "routespec" {
			keys = append(keys, keysOf(kind)...)
		}
		if key == "" {
			continue
		}
		if kind.Kind() == reflect.Slice {
			kind, separator = kind.Elem(), "[]."
		}
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		var inner []string
		if kind.Kind() == reflect.Struct {
			inner = keysOf(kind)
		}
		for _, each := range inner {
			keys = append(keys, key+separator+each)
		}
		if len(inner) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}
