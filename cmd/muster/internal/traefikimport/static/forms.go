package static

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/hashicorp/hcl"
	hclparser "github.com/hashicorp/hcl/hcl/parser"

	"github.com/muster/muster/internal/yamlfile"
)

// parsed is the settings of a file of any form.
type parsed struct {
	settings, overruled []Setting
	// areFlags says that names which differ only in case are the same, and that the last of several values wins.
	areFlags bool
}

// Each of these matches the first line of one form, after any comments. What none matches is YAML or JSON.
var (
	leadingComments = regexp.MustCompile(`\A(?:\s*(?:#|//).*\n)*\s*`)
	linesStart      = regexp.MustCompile(`^(?:["']?--[a-zA-Z]|\S*traefik\s+[-\\]|(?:export\s+)?[A-Z][A-Z0-9_]*=)`)
	hclStart        = regexp.MustCompile(`^(?:(?:args|command)\s*=\s*\[|env\s*=?\s*\{|TRAEFIK_\w+\s+=)`)
	jobStart        = regexp.MustCompile(`^(?:job|variable|group|task)\s+"|^(?:locals|config)\s*\{`)
	tomlStart       = regexp.MustCompile(`^(?:\[+\s*[a-zA-Z]|[\w.]+\s*=)`)
)

func parse(name, text string) (parsed, error) {
	switch start := text[len(leadingComments.FindString(text)):]; {
	case linesStart.MatchString(start):
		return parseLines(name, text)
	case hclStart.MatchString(start):
		return parseHCL(name, text)
	case jobStart.MatchString(start):
		return parsed{}, fmt.Errorf("%s: this is a whole Nomad job, or a part of one: put Traefik's args, env or template in a file of its own", name)
	case tomlStart.MatchString(start):
		return parseTOML(name, text)
	case strings.HasPrefix(start, "[") || strings.HasPrefix(start, "- "):
		var words []string
		if err := yamlfile.Decode(name, []byte(text), &words); err != nil {
			return parsed{}, err
		}
		return parseWords(name, words)
	case start != "" && !strings.Contains(start, ":"):
		// The reader of YAML would quote it, and it may be a token.
		return parsed{}, fmt.Errorf("%s: this is not Traefik's static configuration: want YAML, TOML, or a list of flags or variables", name)
	}
	return parseYAML(name, text)
}

// tree is a document's keys. Each value is a tree, a list or a scalar, as its format's library gives them.
type tree = map[string]any

func parseYAML(name, text string) (parsed, error) {
	var document yamlfile.JSON
	if err := yamlfile.Decode(name, []byte(text), &document); err != nil {
		return parsed{}, err
	}
	var root tree
	decoder := json.NewDecoder(strings.NewReader(string(document)))
	decoder.UseNumber()
	if err := decoder.Decode(&root); err != nil {
		return parsed{}, err
	}
	return parseTree(name, root)
}

func parseTOML(name, text string) (parsed, error) {
	var root tree
	if _, err := toml.Decode(text, &root); err != nil {
		// The library's message quotes the text, which may be a token that lacks its quotes.
		syntax, _ := errors.AsType[toml.ParseError](err)
		return parsed{}, yamlfile.Position{File: name, Line: syntax.Position.Line, Field: syntax.LastKey}.
			Errorf("not valid TOML, at column %d: look for a missing quote or bracket, or a key that is given twice", syntax.Position.Col)
	}
	return parseTree(name, root)
}

// parseHCL reads the args and the env of a Nomad task.
func parseHCL(name, text string) (parsed, error) {
	var root tree
	if err := hcl.Decode(&root, text); err != nil {
		at := yamlfile.Position{File: name}
		if syntax, ok := errors.AsType[*hclparser.PosError](err); ok {
			at.Line = syntax.Pos.Line
		}
		return parsed{}, at.Errorf("not valid HCL: want args = [...] or env {...}, with each value in quotes")
	}
	return parseTree(name, root)
}

// parseTree reads a document, which is Traefik's own file, a Compose file, or a part of that or of a job.
func parseTree(name string, root tree) (parsed, error) {
	if services, isCompose := root["services"].(tree); isCompose {
		return parseCompose(name, services)
	}
	var words []string
	for _, key := range slices.Sorted(maps.Keys(root)) {
		switch {
		case slices.Contains([]string{"args", "command", "env", "environment"}, key):
			words = append(words, wordsOf(root[key])...)
		case strings.HasPrefix(key, variablePrefix):
			words = append(words, wordsOf(tree{key: root[key]})...)
		}
	}
	if len(words) > 0 {
		return parseWords(name, words)
	}
	return parsed{settings: flatten(nil, root)}, nil
}

// wordsOf returns the flags or the variables in a list, in a mapping of variables, or in a command line.
func wordsOf(value any) (words []string) {
	switch value := value.(type) {
	case string:
		return splitLine(value)
	case tree:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if value[key] != nil {
				words = append(words, fmt.Sprint(key, "=", value[key]))
			}
		}
	case []tree:
		for _, block := range value {
			words = append(words, wordsOf(block)...)
		}
	case []any:
		for _, word := range value {
			words = append(words, fmt.Sprint(word))
		}
	}
	return words
}

// flatten lists the settings in a value. A key with no value is left out, as Traefik leaves it out.
func flatten(path []string, value any) (settings []Setting) {
	below := func(part string) []string { return append(slices.Clone(path), part) }
	switch value := value.(type) {
	case nil:
		return nil
	case tree:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			settings = append(settings, flatten(below(key), value[key])...)
		}
	case []tree:
		for i, item := range value {
			settings = append(settings, flatten(below("["+strconv.Itoa(i)+"]"), item)...)
		}
	case []any:
		for i, item := range value {
			if _, isSection := item.(tree); isSection {
				settings = append(settings, flatten(below("["+strconv.Itoa(i)+"]"), item)...)
			} else {
				settings = append(settings, flatten(path, item)...)
			}
		}
	default:
		return []Setting{{path, fmt.Sprint(value)}}
	}
	if len(settings) == 0 && len(path) > 0 {
		return []Setting{{Path: path}}
	}
	return settings
}
