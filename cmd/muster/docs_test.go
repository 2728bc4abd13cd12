package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/pipeline"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		matches, err := filepath.Glob(inRepository(t, pattern))
		if err != nil {
			t.Fatal(err)
		}
		paths = append(paths, matches...)
	}
	if len(paths) == 0 {
		t.Fatalf("nothing matches %v", patterns)
	}
	return paths
}

// Examples are loaded but never run: the hosts and the files that they name are made up.
func loadExample(ctx context.Context, path string) error {
	if strings.HasPrefix(filepath.Base(path), "muster") {
		return loadConfiguration(path)
	}
	source, err := file.New(file.Options{Path: path})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	report := &firstReport{stop: stop}
	source.Watch(ctx, report)
	return report.err
}

func loadConfiguration(path string) error {
	flags := pflag.NewFlagSet("example", pflag.ContinueOnError)
	loader := config.NewLoader(flags, 0)
	if err := flags.Set("config", path); err != nil {
		return err
	}
	c, err := loader.Load()
	if err != nil {
		return err
	}
	return errors.Join(pipeline.Check(c), pipeline.CheckExposure(c))
}

type firstReport struct {
	stop context.CancelFunc
	err  error
}

func (r *firstReport) Update(update catalog.Update) {
	if r.stop(); len(update.Problems) > 0 {
		r.err = fmt.Errorf("%+v", update.Problems)
	}
}

func (r *firstReport) Fail(err error) {
	r.stop()
	r.err = err
}

func TestExampleFilesLoad(t *testing.T) {
	for _, path := range glob(t, "examples/*.yaml", "examples/nomad/*.yaml") {
		if err := loadExample(t.Context(), path); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestExamplesInTheDocsLoad(t *testing.T) {
	fence := regexp.MustCompile("(?ms)^ *```yaml\n( *# (catalog\\.yaml|muster\\.yaml)\\b.*?)^ *```")
	found := 0
	for _, page := range glob(t, "README.md", "docs/*.md", "docs/dialects/*.md") {
		for i, match := range fence.FindAllStringSubmatch(readFile(t, page), -1) {
			found++
			path := filepath.Join(t.TempDir(), match[2])
			if err := os.WriteFile(path, []byte(match[1]), 0o644); err != nil {
				t.Fatal(err)
			}
			if err := loadExample(t.Context(), path); err != nil {
				t.Errorf("%s, example %d: %v", page, i+1, err)
			}
		}
	}
	if found == 0 {
		t.Error("found no examples")
	}
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	t.Parallel()
	manual := readFile(t, inRepository(t, "docs/commands.md"))
	for _, command := range inHelp(t, `(?m)^  ([a-z]+)  `, "--help") {
		if !strings.Contains(manual, "`muster "+command) {
			t.Errorf("docs/commands.md lacks muster %s", command)
		}
		for _, flag := range inHelp(t, `(?m)^  (?:-\w,|   ) (--[a-z-]+)`, command, "--help") {
			if !regexp.MustCompile("`" + flag + "[` ]").MatchString(manual) {
				t.Errorf("docs/commands.md lacks %s of muster %s", flag, command)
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
	manual := readFile(t, inRepository(t, "docs/configuration.md"))
	for _, key := range keysOf(reflect.TypeFor[config.Config]()) {
		if !strings.Contains(manual, "| `"+key+"` |") {
			t.Errorf("docs/configuration.md has no row for %s", key)
		}
	}
}

// keysOf lists the keys that hold values, in the form gateways[].listeners[].name.
func keysOf(section reflect.Type) (keys []string) {
	// The keys that a route embeds are those of the tags, and are documented with them.
	for field := range section.Fields() {
		key, kind, separator := field.Tag.Get("yaml"), field.Type, "."
		if key == "" {
			continue
		}
		if kind.Kind() == reflect.Slice {
			kind, separator = kind.Elem(), "[]."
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
