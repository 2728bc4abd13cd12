package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// Each site is served by Traefik first. Then Traefik stops, and Muster serves the same files, catalogs and ports from what
// muster import wrote. testdata/sites/README.md has the form of a site.
func TestImportedSitesAnswerAsUnderTraefik(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/sites/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no sites: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			t.Parallel()
			s := buildSite(t, path)
			expected := s.askTraefik(t)
			server := s.importAndServe(t)
			for i, p := range s.probes {
				switch got := s.ask(t, p); {
				case p.musters != "" && !got.startsWith(p.musters):
					t.Errorf("%s\nMuster gives %s, want %s", p.line, got.summary, p.musters)
				case p.musters == "" && got != expected[i]:
					t.Errorf("%s\n%s", p.line, got.differenceFrom(expected[i]))
				}
			}
			for _, problem := range server.Status(t).Problems {
				if problem.Severity == "error" && !s.expectsError(problem) {
					t.Errorf("Muster reports %+v", problem)
				}
			}
		})
	}
}

var (
	traefikFlag     = regexp.MustCompile(`--[a-zA-Z][^"\n]*`)
	traefikVariable = regexp.MustCompile(`(?m)^TRAEFIK_.*`)
	// Traefik takes no flags beside a file or variables, so each site must say this itself.
	noVersionCheck = regexp.MustCompile(`(?i)checkNewVersion\W+false`)
)

// askTraefik returns Traefik's answer to each probe, once all are as the site expects.
func (s *site) askTraefik(t *testing.T) []siteAnswer {
	t.Helper()
	text := rig.ReadFile(t, filepath.Join(s.folder, s.static))
	if !noVersionCheck.MatchString(text) {
		t.Fatal("the site lets Traefik look for updates")
	}
	traefik := rig.Command{Path: rig.Program("traefik"), Dir: s.folder, Env: traefikVariable.FindAllString(text, -1)}
	if traefik.Args = traefikFlag.FindAllString(text, -1); len(traefik.Args)+len(traefik.Env) == 0 {
		traefik.Args = []string{"--configFile=" + s.static}
	}
	// A graceful stop would wait for idle connections.
	defer traefik.Start(t).Kill()

	answers := make([]siteAnswer, len(s.probes))
	rig.Await(t, "Traefik to answer as the site expects", func() error {
		for i, p := range s.probes {
			if answers[i] = s.ask(t, p); !answers[i].startsWith(p.traefiks) {
				return fmt.Errorf("%s: it gives %s", p.line, answers[i].summary)
			}
		}
		return nil
	})
	// The first of those may be from before Traefik had read all of its providers.
	for i, p := range s.probes {
		answers[i] = s.ask(t, p)
	}
	return answers
}

// importAndServe runs the three commands of the migration guide. The last two start in another folder than Traefik did.
func (s *site) importAndServe(t *testing.T) *rig.Server {
	t.Helper()
	config := filepath.Join(t.TempDir(), "muster.yaml")
	imported := rig.Command{Path: rig.Program("muster"), Args: []string{"import", "traefik", s.static, "-o", config}, Dir: s.folder}.Run(t)
	if imported.Code != 0 {
		t.Fatalf("muster import: %s", imported.Stderr)
	}
	written := rig.ReadFile(t, config)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("muster.yaml:\n%s", written)
		}
	})
	for _, secret := range s.secrets {
		if strings.Contains(written+imported.Stdout+imported.Stderr, secret) {
			t.Error("a token is in the result or in the messages")
		}
	}
	server := rig.Serve(t, "--config", config)
	server.RunEnvoy(t, rig.Delta, "--config", config, "--gateway", "edge")
	server.AwaitSynced(t, 1)
	return server
}

func (s *site) expectsError(p rig.Problem) bool {
	return slices.ContainsFunc(s.errors, func(text string) bool { return strings.Contains(p.Subject+": "+p.Cause, text) })
}

func TestAnImportedListenerStaysClosedUntilTheOperatorDecides(t *testing.T) {
	t.Parallel()
	open, guarded, app := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t)), rig.StartBackend(t, "app")
	dynamic := rig.WriteFile(t, "dynamic.yml", fmt.Sprintf(
		"http:\n  routers: {app: {rule: Host(`app.test`), service: app}}\n  services: {app: {loadBalancer: {servers: [{url: 'http://%s'}]}}}", app.Address))
	flags := rig.WriteFile(t, "flags", fmt.Sprintf(`--providers.file.filename=%s
--entrypoints.open.address=%s
--entrypoints.guarded.address=%s
--entrypoints.guarded.http.middlewares=staff@redis`, dynamic, open, guarded))
	config := rig.WriteFile(t, "muster.yaml", rig.Muster("import", "traefik", flags).Output(t))

	server := rig.Serve(t, "--config", config)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	rig.Request{To: open, Host: "app.test"}.AwaitBackends(t, "app")
	rig.Request{To: guarded, Host: "app.test"}.Expect(t, http.StatusForbidden)
	server.AwaitProblem(t, "", "entryPoints.guarded.http.middlewares")

	rig.Rewrite(t, config, regexp.MustCompile(`(?m)^ +closed: .*\n`).ReplaceAllString(rig.ReadFile(t, config), ""))
	rig.Request{To: guarded, Host: "app.test"}.AwaitStatus(t, http.StatusOK)
}

// The importer's own tests try each option in that list, and need no Traefik.
func TestTheImporterIsTestedWithEveryOptionOfTraefik(t *testing.T) {
	t.Parallel()
	const path = "cmd/muster/internal/traefikimport/testdata/options.txt"
	list, err := os.ReadFile(rig.Source(path))
	rig.Check(t, err)
	help := rig.Command{Path: rig.Program("traefik"), Args: []string{"--help"}}.Output(t)
	options := regexp.MustCompile(`(?m)^    --(\S+) +(?:\(Default: "(.*)"\))?$`).FindAllStringSubmatch(help, -1)
	if len(options) == 0 || len(options) != strings.Count(help, "\n    --") {
		t.Fatalf("found only %d options in:\n%s", len(options), help)
	}
	for _, option := range options {
		if !strings.Contains(string(list), "\n"+option[1]+"=") {
			t.Errorf("%s lacks the line %s=%s", path, option[1], cmp.Or(option[2], "VALUE"))
		}
	}
}
