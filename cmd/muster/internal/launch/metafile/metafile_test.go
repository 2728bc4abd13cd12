package metafile

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const statusOutput = `ID   = 1234
Name = node1

Drivers
Driver    Detected
raw_exec  true

Attributes
cpu.arch = amd64

` + "\x1b[1mMeta\x1b[0m" + `
image   = a/b:v${V}
threads = 2
ops@host:~$ `

func TestFormsAndEncodingsReadTheSame(t *testing.T) {
	want := map[string]string{"image": "a/b:v${V}", "threads": "2"}
	for _, text := range []string{
		"{\n\"image\": \"a/b:v${V}\",\n\"threads\": 2\n}\n",
		`{"Dynamic": {"gone": null}, "Meta": {"image": "a/b:v${V}", "threads": "2"}, "Static": {"threads": "1"}}`,
		`{"Node": {"Node": "node1", "Meta": {"image": "a/b:v${V}", "threads": "2"}}, "Services": {}}`,
		"# ours\nimage=a/b:v${V}\n\nthreads=2  # for now",
		"  \"image\" = \"a/b:v${V}\" # ours\nexport threads='2'\n",
		statusOutput,
		"All Meta\nimage   = a/b:v${V}\nthreads = 2\n\nStatic Meta\nthreads = 1\n",
	} {
		windows := strings.ReplaceAll(text, "\n", "\r\n")
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		for _, variant := range []string{text, "\ufeff" + windows, wide} {
			got, err := parse("meta", []byte(variant))
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Errorf("%q: %v (-want +got):\n%s", variant, err, diff)
			}
		}
	}
}

func TestMistakesSayWhereTheyAre(t *testing.T) {
	withoutMeta, _, _ := strings.Cut(statusOutput, "Attributes")
	for text, want := range map[string]string{
		withoutMeta:          "meta:4: want KEY=VALUE",
		" \n":                "meta: the file is empty",
		"a: b":               "meta:1: want KEY=VALUE",
		"a=1\na=2":           `meta:2: "a" has another value`,
		"{\n\"a\": 1,\n}":    "meta:3: invalid character",
		`{"connect": {}}`:    `meta: the value of "connect" is not text`,
		"a=1\nb=2\x00\x00\n": "meta:2: the file holds NUL bytes",
	} {
		if _, err := parse("meta", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
