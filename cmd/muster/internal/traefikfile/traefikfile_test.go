package traefikfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/yamlfile"
)

// site is a folder of the file provider, and a clock that each reading moves past every grace.
type site struct {
	*testing.T
	Memory
	folder string
	now    time.Time
}

func newSite(t *testing.T) *site { return &site{T: t, folder: t.TempDir(), now: time.Now()} }

func (s *site) write(name, text string) {
	s.Helper()
	path := filepath.Join(s.folder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		s.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
}

func (s *site) remove(name string) {
	s.Helper()
	if err := os.RemoveAll(filepath.Join(s.folder, name)); err != nil {
		s.Fatal(err)
	}
}

func (s *site) read() Reading {
	var g config.Gateway
	g.Traefik.File, g.Traefik.WorkingDir, s.now = s.folder, s.folder, s.now.Add(time.Minute)
	return s.Read(g, s.now)
}

// leaves spells out a tree's values, as tags would.
func leaves(key string, tree *yamlfile.Tree) (all []string) {
	if tree.Kind == yamlfile.Scalar {
		return []string{key[1:] + "=" + tree.Value}
	}
	for _, child := range tree.Children {
		all = append(all, leaves(key+"."+child.Key, child)...)
	}
	return all
}

// expect checks the values that are in use, and that the problems have some text, or else that there are none.
func (s *site) expect(values, problem string) Reading {
	s.Helper()
	reading := s.read()
	var got []string
	for _, document := range reading.Files.Documents {
		got = append(got, leaves("", document.Root)...)
	}
	if strings.Join(got, " ") != values {
		s.Errorf("the values are %q, want %q", got, values)
	}
	if text := fmt.Sprint(reading.Problems); !strings.Contains(text, problem) || problem == "" && len(reading.Problems) > 0 {
		s.Errorf("the problems are %s, want %q", text, problem)
	}
	return reading
}

func TestAFolderIsReadInTraefiksOrder(t *testing.T) {
	s := newSite(t)
	s.write("a.yml", "\ufeffbase: &b {x: 1}\r\nuse: {<<: *b, none: }\r\n")
	s.write("a/deep.TOML", "[t]\nlist = [{n = 2}, {n = 3.5}]\n[[u]]\nb = true")
	s.write("b.yaml", "# Nothing yet.")
	for _, other := range []string{"notes.txt", ".a.yml.swp", ".draft.yml", "..data/a.yml"} {
		s.write(other, "{{")
	}
	s.expect("t.list..n=2 t.list..n=3.5 u..b=true base.x=1 use.x=1", "")
}

func TestTemplates(t *testing.T) {
	t.Setenv("MUSTER_TEST_HOSTS", "A.b,c")
	s := newSite(t)
	s.write("t.yml", `{{ range $i, $h := split (env "MUSTER_TEST_HOSTS") "," }}
h{{ add $i 1 }}: {{ normalize $h | lower }}
{{ end }}
d: {{ env "MUSTER_TEST_UNSET" | default "x" }}`)
	s.expect("h1=a-b h2=c d=x", `"MUSTER_TEST_UNSET", which is not set`)
}

func TestABrokenFileKeepsAllAsTheyWere(t *testing.T) {
	for name, c := range map[string]struct{ file, text, problem string }{
		"YAML":           {"b.yml", "b: 1\nc: [", "b.yml:2: not valid YAML"},
		"a repeated key": {"b.yml", "b: 1\nb: 2", `b.yml:2: the key "b" is repeated`},
		"no keys":        {"b.yml", "- b", "b.yml:1: want keys"},
		"an endless one": {"b.yml", "b: &b [*b]", "b.yml:1"},
		"TOML":           {"b.toml", "b = 1\nc = = 2", "b.toml:2: not valid TOML"},
		"a template":     {"b.yml", "b: 1\nc: {{ now }}", `b.yml:2: function "now" not defined`},
		"a long result":  {"b.yml", `{{ range until 40 }}{{ repeat 1048576 "#" }}{{ end }}`, "more than the limit of 32 MiB"},
		"a silent loop":  {"b.yml", `{{ range 1000000000000 }}{{ end }}`, "too much work"},
		"a recursion":    {"b.yml", `{{ define "t" }}{{ if . }}{{ template "t" sub . 1 }}{{ template "t" sub . 1 }}{{ end }}{{ end }}{{ template "t" 60 }}`, "too much work"},
		"a long list":    {"b.yml", `{{ until 100000000000 | len }}`, "too much work"},
		"a long text":    {"b.yml", `{{ repeat 100000000000 "x" | len }}`, "too much work"},
		"a doubled text": {"b.yml", `{{ $s := "x" }}{{ range 60 }}{{ $s = print $s $s }}{{ end }}`, "too much work"},
		"a cycle":        {"b.yml", `{{ $d := dict }}{{ set $d "d" $d }}`, "too much work"},
		"a crash":        {"b.yml", "b: 1\n\x00\x00", "b.yml:2: the file holds NUL"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("a.yml", "a: 1")
			s.expect("a=1", "")
			s.write("a.yml", "a: 2")
			s.write(c.file, c.text)
			if err := s.expect("a=1", c.problem).Err; err != nil {
				t.Errorf("a running server gets the error %v", err)
			}
			restarted := &site{T: t, folder: s.folder, now: s.now}
			if err := restarted.expect("", c.problem).Err; err == nil {
				t.Error("a server would start without the files")
			}
			s.remove(c.file)
			s.read()
			s.expect("a=2", "")
		})
	}
}

func TestFilesThatGo(t *testing.T) {
	s := newSite(t)
	s.write("a.yml", "a: 1")
	s.write("b.yml", "b: 1")
	s.expect("a=1 b=1", "")
	s.remove("b.yml")
	if !s.expect("a=1 b=1", "").Unsettled {
		t.Error("a file that has only just gone is not looked for again")
	}
	s.expect("a=1", "")
	s.write("a.yml", "\n")
	s.expect("a=1", "is empty")
	s.remove("")
	s.expect("a=1", "no such file")
	s.write("a.yml", "# Closed.")
	s.expect("", "")
}

func TestNamedFilesKeepTheirLastGoodContent(t *testing.T) {
	s := newSite(t)
	const values = "http.middlewares.m.basicAuth.usersFile=users tls.certificates..certFile=/c.crt tls.certificates..keyFile=c.key"
	s.write("a.yml", "http: {middlewares: {m: {basicAuth: {usersFile: users}}}}\ntls: {certificates: [{certFile: /c.crt, keyFile: c.key}]}")
	reading := s.expect(values, "no such file")
	if pair := reading.Certificates[0]; len(reading.Files.Named) > 0 || pair.CertFile != "/c.crt" || pair.KeyFile != filepath.Join(s.folder, "c.key") {
		t.Errorf("the named files are %v, and the certificates %v", reading.Files.Named, reading.Certificates)
	}
	s.write("users", "ann")
	s.expect(values, "")
	s.remove("users")
	if got := s.expect(values, "last good content").Files.Named["users"].Content; got != "ann" {
		t.Errorf("the users are %q, want those from before", got)
	}
}

func TestInlineKeysStayOutOfProblems(t *testing.T) {
	s := newSite(t)
	const pair = `{certFile: "-----BEGIN CERTIFICATE-----\nSECRET", keyFile: "-----BEGIN PRIVATE KEY-----\nSECRET"}`
	s.write("a.yml", "tls: {certificates: ["+pair+"]}\nhttp: {serversTransports: {t: {certificates: ["+pair+"]}}}")
	s.write("b.yml", "tls: {certificates: [{certFile: LS0tLS1CRUdJTiBSECRET, keyFile: LS0tLS1CRUdJTiBSECRET}]}")
	if problems := s.read().Problems; len(problems) != 3 || strings.Contains(fmt.Sprint(problems), "SECRET") {
		t.Errorf("the problems are %v, want three that quote nothing", problems)
	}
}
