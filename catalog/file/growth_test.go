package file

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// TestReadingAllocatesInProportionToTheFile counts every byte, garbage included, so the peak is lower.
func TestReadingAllocatesInProportionToTheFile(t *testing.T) {
	const (
		asYAML = "  - name: s%d\n    instances:\n      - id: instance-%[1]d\n        address: 10.20.30.40\n        port: 20000\n"
		asJSON = `{"name": "s%d", "instances": [{"id": "instance-%[1]d", "address": "10.20.30.40", "port": 20000}]},`
	)
	for name, test := range map[string]struct {
		text        string
		mostPerByte uint64
	}{
		"an ordinary catalog": {"services:\n" + repeated(2000, asYAML), 80},
		"JSON":                {`{"services": [` + repeated(2000, asJSON) + `{"name": "last"}]}`, 80},
		"JSON with a comment": {"# note\n" + `{"services": [` + repeated(2000, asJSON) + `]}`, 80},
		"a list of letters":   {"services:\n- name: a\n  tags: [" + strings.Repeat("a,", 50_000) + "]", 250},
		"many keys":           {"nodes:\n- name: a\n  meta:\n" + repeated(20_000, "    key-%d: value\n"), 80},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse("f", []byte(test.text))
		runtime.ReadMemStats(&after)
		if perByte := (after.TotalAlloc - before.TotalAlloc) / uint64(len(test.text)); err != nil || perByte > test.mostPerByte {
			t.Errorf("%s: %d bytes were allocated for each of the file's, want at most %d; error: %v", name, perByte, test.mostPerByte, err)
		}
	}
}
