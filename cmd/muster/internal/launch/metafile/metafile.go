// Package metafile reads node meta from the forms in which people have it at hand.
package metafile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/yamlfile"
)

// Read reads a JSON object, KEY=VALUE lines, or what Nomad's node commands print.
func Read(path string) (map[string]string, error) {
	data, err := filesize.Document.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

func parse(name string, data []byte) (map[string]string, error) {
	text, err := textfile.Clean(name, data)
	if err != nil {
		return nil, err
	}
	trimmed := strings.TrimSpace(text)
	// That is what a failed export leaves, and the defaults would take a node off its own registry.
	if trimmed == "" {
		return nil, yamlfile.Position{File: name}.Errorf("the file is empty: write {} for a node with no meta")
	}
	if !strings.HasPrefix(trimmed, "{") {
		return parseLines(name, strings.Split(text, "\n"))
	}
	meta, err := parseJSON([]byte(text))
	if err != nil {
		position := yamlfile.Position{File: name}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			position.Line = 1 + strings.Count(text[:syntax.Offset], "\n")
		}
		return nil, position.Errorf("%w", err)
	}
	return meta, nil
}

// parseJSON reads the meta itself, or an answer of Nomad or Consul that has it inside.
func parseJSON(document []byte) (map[string]string, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(document, &fields); err != nil {
		return nil, err
	}
	for _, wrapper := range []string{"Meta", "meta", "Node"} {
		if inner := fields[wrapper]; len(inner) > 0 && (inner[0] == '{' || wrapper == "Meta" && string(inner) == "null") {
			return parseJSON(inner)
		}
	}
	meta := map[string]string{}
	for key, value := range fields {
		switch value[0] {
		case '{', '[':
			return nil, fmt.Errorf("the value of %q is not text or a number: want a flat object, or one with a Meta field", key)
		case '"', 'n':
			var text string
			_ = json.Unmarshal(value, &text) // Any string fits, and so does null.
			meta[key] = text
		default:
			meta[key] = string(value)
		}
	}
	return meta, nil
}

var (
	// colours are what Nomad puts around its headings on a terminal.
	colours = regexp.MustCompile("\x1b\\[[0-9;]*m")
	pair    = regexp.MustCompile(`^(?:export\s+)?("[^"]+"|[^\s="]+)\s*=\s*(.*)$`)
	quoted  = regexp.MustCompile(`^("(?:[^"\\]|\\.)*"|'[^']*')\s*(?:#.*)?$`)
	comment = regexp.MustCompile(`\s+#.*`)
)

// parseLines reads KEY=VALUE lines: those under Nomad's heading for meta if there is one, or else all.
func parseLines(name string, lines []string) (map[string]string, error) {
	for i, line := range lines {
		lines[i] = strings.TrimSpace(colours.ReplaceAllString(line, ""))
	}
	heading := slices.IndexFunc(lines, func(line string) bool { return line == "Meta" || line == "All Meta" })
	meta := map[string]string{}
	for i := heading + 1; i < len(lines); i++ {
		if lines[i] == "" || strings.HasPrefix(lines[i], "#") {
			continue
		}
		position := yamlfile.Position{File: name, Line: i + 1}
		match := pair.FindStringSubmatch(lines[i])
		if match == nil && heading >= 0 {
			// This is the next heading, or the prompt that was copied with the output.
			break
		}
		if match == nil {
			return nil, position.Errorf("want KEY=VALUE lines or one JSON object; the output of nomad node status has meta only with -verbose")
		}
		key, value := unquote(match[1]), unquote(match[2])
		if earlier, seen := meta[key]; seen && earlier != value {
			return nil, position.Errorf("%q has another value further up", key)
		}
		meta[key] = value
	}
	return meta, nil
}

// unquote takes the quotes and any trailing comment off a key or a value.
func unquote(text string) string {
	match := quoted.FindStringSubmatch(text)
	if match == nil {
		return comment.ReplaceAllString(text, "")
	}
	if inner, err := strconv.Unquote(match[1]); err == nil {
		return inner
	}
	return match[1][1 : len(match[1])-1]
}
