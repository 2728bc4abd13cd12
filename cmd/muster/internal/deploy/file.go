// Package deploy works out what a Nomad job, a Consul service definition or a Marathon app would
// change, by laying it over a copy of the live catalog.
package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/textfile"
)

type format int

const (
	nomadJob format = iota
	consulDefinition
	marathonApp
)

// file is one file of a deploy.
type file struct {
	name, text string
	format     format
	isJSON     bool
}

var (
	errUnknownFormat = errors.New("it is not a Nomad job, a Consul service definition or a Marathon app; " +
		"a catalog file goes after --file, and a configuration after --config")

	jobBlock     = regexp.MustCompile(`(?m)^\s*job\s+("[^"\n]*"|[\w-]+)\s*\{`)
	serviceBlock = regexp.MustCompile(`(?m)^\s*"?services?"?\s*[={]`)
)

// readFile reads a file, or standard input for "-", and tells its format from its content.
func readFile(path string) (f file, err error) {
	var data []byte
	f.name = path
	if path == "-" {
		f.name = "standard input"
		data, err = filesize.Document.Read(os.Stdin)
	} else {
		data, err = filesize.Document.ReadFile(path)
	}
	if err != nil {
		return f, err
	}
	if f.text, err = textfile.Clean(f.name, data); err != nil {
		return f, err
	}
	switch start := strings.TrimSpace(f.text); {
	case start == "":
		err = errors.New("it is empty")
	case start[0] == '{' || start[0] == '[':
		f.isJSON = true
		f.format, err = formatOfJSON(f.text)
	case jobBlock.MatchString(f.text):
		f.format = nomadJob
	case serviceBlock.MatchString(f.text):
		f.format = consulDefinition
	case strings.HasPrefix(start, "//") || strings.HasPrefix(start, "/*"):
		err = errors.New("it starts with a comment, which JSON cannot have, and is not HCL with a job or a service")
	default:
		err = errUnknownFormat
	}
	return f, err
}

func formatOfJSON(text string) (format, error) {
	var object map[string]json.RawMessage
	err := json.Unmarshal([]byte(text), &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return 0, fmt.Errorf("line %d: it is not valid JSON: %w", 1+strings.Count(text[:max(0, syntax.Offset-1)], "\n"), err)
	}
	has := func(keys ...string) bool {
		for key := range object {
			if slices.Contains(keys, strings.ToLower(key)) {
				return true
			}
		}
		return false
	}
	switch {
	case has("job", "taskgroups"):
		return nomadJob, nil
	case has("service", "services", "name"):
		return consulDefinition, nil
	// Of the three, only Marathon takes a list.
	case object == nil || has("id", "app", "apps", "groups", "pods"):
		return marathonApp, nil
	}
	return 0, errUnknownFormat
}
