package yamlfile

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
)

type settings struct {
	Name    string            `yaml:"name"`
	Enabled bool              `yaml:"enabled"`
	Timeout time.Duration     `yaml:"timeout"`
	IP      netip.Addr        `yaml:"ip"`
	Meta    map[string]string `yaml:"meta"`
	Main    *server           `yaml:"main"`
	Servers []server          `yaml:"servers"`
}

type server struct {
	Position
	Port uint16   `yaml:"port"`
	Tags []string `yaml:"tags"`
}

func checkDecodes(t *testing.T, text string, want settings) {
	t.Helper()
	var got settings
	if err := Decode("f.yaml", []byte(text), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(Position{}), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFormsReadAsTheCleanFile(t *testing.T) {
	const clean = "name: café/1\nservers:\n  - port: 80\n    tags: [a]\n"
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	edit := func(old, with string) string { return strings.ReplaceAll(clean, old, with) }
	for name, text := range map[string]string{
		"clean":                clean,
		"BOM":                  "\ufeff" + clean,
		"CRLF":                 edit("\n", "\r\n"),
		"CR":                   edit("\n", "\r"),
		"UTF-16LE":             utf16(unicode.LittleEndian),
		"UTF-16BE":             utf16(unicode.BigEndian),
		"no-break spaces":      edit(" ", "\u00a0"),
		"zero-width space":     edit("port", "\u200bport"),
		"DOS end of file":      clean + "\x1a",
		"no final newline":     strings.TrimSpace(clean),
		"document markers":     "%YAML 1.2\n---\n" + clean + "...\n",
		"empty document after": clean + "---\n# nothing\n",
		"empty document first": "---\n# nothing\n---\n" + clean,
		"quoted number":        edit("80", `" 80 "`),
		"number as a float":    edit("80", "80.0"),
		"leading zero":         edit("80", "080"),
		"plus sign":            edit("80", "+80"),
		"type tag":             edit("80", "!!int 80"),
		"value for a list":     edit("[a]", "a"),
		"block scalar":         edit("café", ">\n  café"),
		"null":                 clean + "meta:\nmain: ~\n",
		"JSON":                 `{"name":"café/1","servers":[{"port":80,"tags":["a"]}]}`,
		"JSON with escapes":    `{"name":"caf\u00e9\/1","servers":[{"port":80,"tags":["a"]}]}`,
		"JSON with a comment":  "# note\n\t" + `{"name":"café/1","servers":[{"port":80,"tags":["a"],}]}`,
		"JSON with tabs":       "{\n\t\"name\":\t\"café/1\",\n\t\"servers\": [\n\t\t{\"port\": 80, \"tags\": [\"a\"]}\n\t]\n}",
	} {
		t.Run(name, func(t *testing.T) {
			checkDecodes(t, text, settings{Name: "café/1", Servers: []server{{Port: 80, Tags: []string{"a"}}}})
		})
	}
}

func TestValues(t *testing.T) {
	for text, want := range map[string]settings{
		"enabled: Yes":                           {Enabled: true},
		"enabled: 'off'":                         {},
		"timeout: 1m30s":                         {Timeout: 90 * time.Second},
		"ip: fd00::5":                            {IP: netip.MustParseAddr("fd00::5")},
		"meta: {a: 1.10, b: 007, c: no, 4: 0x1}": {Meta: map[string]string{"a": "1.10", "b": "007", "c": "no", "4": "0x1"}},
		"servers: []":                            {Servers: []server{}},

		"main: {tags: [http://a:80/x, 10.0.0.1:1 ,b:c:d]}":        {Main: &server{Tags: []string{"http://a:80/x", "10.0.0.1:1", "b:c:d"}}},
		"main: {tags: [/up?deep=1, :80, ::1]}":                    {Main: &server{Tags: []string{"/up?deep=1", ":80", "::1"}}},
		"meta: {a:1,b:'c d', e:f:g, 'h:i': j}":                    {Meta: map[string]string{"a": "1", "b": "c d", "e": "f:g", "h:i": "j"}},
		`{"name": "\ud83d\ude00"}`:                                {Name: "\U0001f600"},
		"{servers: [port: 1]}":                                    {Servers: []server{{Port: 1}}},
		"main: &m {port: 1}\nservers: [*m]":                       {Main: &server{Port: 1}, Servers: []server{{Port: 1}}},
		"meta: {a: &x 1, b: *x, c: &x 2, d: *x}":                  {Meta: map[string]string{"a": "1", "b": "1", "c": "2", "d": "2"}},
		"servers: [&a {port: 1, tags: x}, {port: 2, <<: *a}]":     {Servers: []server{{Port: 1, Tags: []string{"x"}}, {Port: 2, Tags: []string{"x"}}}},
		"servers: [&a {port: 1}, &b {port: 2}, {<<: [*a, *b]}]":   {Servers: []server{{Port: 1}, {Port: 2}, {Port: 1}}},
		"servers: [&a {port: 1, tags: x}, {<<: *a, tags: null }]": {Servers: []server{{Port: 1, Tags: []string{"x"}}, {Port: 1}}},
	} {
		t.Run(text, func(t *testing.T) { checkDecodes(t, text, want) })
	}
}

func TestErrorsGiveFileLineAndField(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\nservers:\n- port: 1\n- prot: 2":       `f.yaml:4: servers[1]: unknown key "prot": did you mean "port"?`,
		"main:\n  colour: red":                          `f.yaml:2: main: unknown key "colour": the keys here are port, tags`,
		"\r\n\r\nmain: {port: 65536}":                   `f.yaml:3: main.port: want a whole number from 0 to 65535, got "65536"`,
		"main: {port: -1}":                              `f.yaml:1: main.port: want a whole number`,
		"main: {port: 8.000}":                           `f.yaml:1: main.port: want a whole number`,
		"timeout: 30":                                   `f.yaml:1: timeout: want a duration with its unit`,
		"timeout: -1s":                                  `f.yaml:1: timeout: want a duration with its unit`,
		"enabled: maybe":                                `f.yaml:1: enabled: want true or false, got "maybe"`,
		"ip: nowhere":                                   `f.yaml:1: ip: ParseAddr("nowhere")`,
		"name: [a]":                                     `f.yaml:1: name: want a single value, got a list`,
		"meta: {a: {b: c}}":                             `f.yaml:1: meta.a: want a single value, got keys and values`,
		"main: 80":                                      `f.yaml:1: main: want keys and values, got "80"`,
		"- a":                                           `f.yaml:1: want keys and values, got a list`,
		"servers:\n- port: 1\n- null":                   `f.yaml:3: servers[1]: the item is empty`,
		"name: *later\nip: &later ::1":                  `f.yaml:1: unknown anchor 'later' referenced: define it on an earlier line, or put the value in quotes`,
		"main: &m\n  <<: *m":                            `f.yaml:2: main: << is nested more than 32 deep`,
		"name: a\nname: b":                              `f.yaml:2: the key "name" is repeated`,
		"{\"main\": {\"port\": 1,\n\"port\": 1}}":       `f.yaml:2: main: the key "port" is repeated`,
		"{\"servers\": [\n{},\n{\"prot\": 1}]}":         `f.yaml:3: servers[1]: unknown key "prot"`,
		"# a\n{\"name\": \"a\"\n\"ip\": 1}":             `f.yaml:3: not valid YAML or JSON: did not find expected ',' or '}', while parsing a flow mapping that starts on line 2`,
		"servers:\n  - port: 1\n  - port: 2\n  tags: a": `f.yaml:4: not valid YAML or JSON: did not find expected '-'`,
		"name: a\nmain\n\n\nip: ::1":                    `f.yaml:2: not valid YAML or JSON: could not find expected ':'`,
		"ip: ::1\nname: \"a\x1b\"":                      `f.yaml:2: not valid YAML or JSON: control characters are not allowed`,
		"ip: ::1\n# a\u2028name: b":                     `f.yaml:2: remove the line separator U+2028, or write it as \u2028`,
		"name: @a":                                      `f.yaml:1: not valid YAML or JSON: found character that cannot start any token (put a value that starts with @ in quotes)`,
		"name: a\n\tip: ::1":                            `f.yaml:2: not valid YAML or JSON: found a tab character that violates indentation, while scanning a plain scalar that starts on line 1 (indent with spaces, not tabs)`,
		`meta: {a:"b, c"}`:                              `f.yaml:1: meta: "a:\"b" needs a space after its colon`,
		`{"name": "a", "servers": [`:                    `f.yaml:1: not valid YAML or JSON`,
		"name: a\n---\nname: b":                         `f.yaml:3: a second document starts here`,
		"name: a\n---\n---\nname: b":                    `f.yaml:4: a second document starts here`,
		"ip: ::1\nname: caf\xe9":                        `f.yaml:2: this line is not valid UTF-8`,
		"main:\n\tport: 1":                              `f.yaml:2: not valid YAML or JSON: found character that cannot start any token (indent with spaces, not tabs)`,
		"// note\n{\n\"name\": \"a\"}":                  `f.yaml:1: not valid YAML or JSON: mapping values are not allowed in this context (comments start with #)`,
		"i\x00p\x00:\x00":                               `f.yaml:1: the file holds NUL bytes: save it as UTF-8`,
		"name: a\n\x00\x00\x00":                         `f.yaml:2: the file holds NUL bytes`,
	} {
		t.Run(text, func(t *testing.T) {
			err := Decode("f.yaml", []byte(text), &settings{})
			if err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want an error that starts with %s", err, want)
			}
		})
	}
}

func TestEmptyFiles(t *testing.T) {
	for _, text := range []string{"", " \n", "\ufeff", "# a comment\n", "---\n", "null"} {
		if err := Decode("f.yaml", []byte(text), &settings{}); !errors.Is(err, ErrEmpty) {
			t.Errorf("%q: got %v, want ErrEmpty", text, err)
		}
	}
}

func TestValuesOfAnyShapeBecomeJSON(t *testing.T) {
	var got JSON
	if err := Decode("f.yaml", []byte("a: [1, -1.5e3, True, ~, '1', !!str 2, 12e345, 010, yes]"), &got); err != nil {
		t.Fatal(err)
	}
	if want := JSON(`{"a":[1,-1.5e3,true,null,"1","2","12e345","010","yes"]}`); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFromJSONQuotesWhatEnvoyCouldMisread(t *testing.T) {
	got, err := FromJSON([]byte(`{"z": [{"@type": "y", "010": true, "<<": null}], "a": {}, "b": "\u001b\n"}`))
	const want = `z:
  - "@type": "y"
    "010": true
    "<<": null
a: {}
b: "\e\n"
`
	if err != nil || string(got) != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
}

func TestStructsLearnTheirPositionAndKeepDefaults(t *testing.T) {
	got := settings{Name: "default"}
	if err := Decode("f.yaml", []byte("servers:\n  - port: 1\n  - &second\n    port: 2\n    tags: a\n"), &got); err != nil {
		t.Fatal(err)
	}
	if want := (Position{File: "f.yaml", Line: 4, Field: "servers[1]"}); got.Servers[1].Position != want {
		t.Errorf("position is %+v, want %+v", got.Servers[1].Position, want)
	}
	if got.Name != "default" {
		t.Errorf("name is %q, want the default kept", got.Name)
	}
}
