// Package static reads the static configuration of Traefik 2 and 3: a YAML or TOML file, or a list of flags or variables.
//
// Every form becomes a flat list of settings. Traefik's own decoder, paerser, then fills [Config] from them, so names ignore
// case, durations are read and defaults apply as they do in Traefik.
package static

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/traefik/paerser/parser"

	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/lists"
)

// Setting is one option with its value. Each item of a list is a setting, and an empty section has no value.
type Setting struct {
	// Path has the parts of the option's name, as they were written. The index of a list is a part of its own, such as "[0]".
	Path  []string
	Value string
}

// Key returns the option's name in the form of a flag's.
func (s Setting) Key() string { return strings.ReplaceAll(strings.Join(s.Path, "."), ".[", "[") }

// Within reports whether the setting is at or below a path, whatever their case. A part "*" stands for any name, and
// "a|b" for either.
func (s Setting) Within(path ...string) bool {
	matches := func(part, wanted string) bool {
		return wanted == "*" || slices.Contains(strings.Split(strings.ToLower(wanted), "|"), strings.ToLower(part))
	}
	return len(s.Path) >= len(path) && slices.EqualFunc(s.Path[:len(path)], path, matches)
}

// File is all that a static configuration says.
type File struct {
	Config
	// Others are the settings for which [Config] has no field.
	Others []Setting
	// Overruled are the settings that Traefik does not use: those of a section that is turned off, and variables beside flags.
	Overruled []Setting
}

// Read reads the content of the named file, and tells its form from that content. Variables in values, such as
// ${NOMAD_PORT_http}, are filled from the environment. No error quotes a value.
func Read(name string, data []byte) (*File, error) {
	text, err := textfile.Clean(name, data)
	if err != nil {
		return nil, err
	}
	given, err := parse(name, envAction.ReplaceAllString(text, "$${$1}"))
	if err != nil {
		return nil, err
	}
	file, err := decode(given)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return file, nil
}

func decode(given parsed) (*File, error) {
	f := &File{Overruled: given.overruled}
	root := &parser.Node{Name: parser.DefaultRootName}
	var unset []string
	for _, s := range given.settings {
		if isTurnedOff(s, given.settings) {
			f.Overruled = append(f.Overruled, s)
			continue
		}
		field := fieldOf(s.Path)
		if field == nil {
			f.Others = append(f.Others, s)
			// Any option turns its section on, as providers.docker.watch does Docker.
			nodeAt(root, sectionOf(s.Path), given.areFlags)
			continue
		}
		if field.Tag.Get("secret") == "" {
			s.Value = fillVariables(s.Value, &unset)
		}
		if err := checkValue(s, field); err != nil && len(unset) == 0 {
			return nil, fmt.Errorf("%s: %w", s.Key(), err)
		}
		node := nodeAt(root, s.Path, given.areFlags)
		switch {
		case node.Value == "":
		case field.Kind == reflect.Slice:
			s.Value = node.Value + "," + s.Value
		case !given.areFlags:
			return nil, fmt.Errorf("%s: want one value, and not several", s.Key())
		}
		node.Value = s.Value
	}
	switch {
	case len(unset) > 0:
		return nil, fmt.Errorf("it uses variables that are not set: give %s the values that Traefik gets", strings.Join(unset, ", "))
	case slices.ContainsFunc(f.Others, isOfVersion1):
		return nil, errors.New("this is a configuration of Traefik 1, and only those of Traefik 2 and 3 can be imported")
	case len(root.Children) == 0:
		return nil, errors.New("it has no entry point or provider: give Traefik's static configuration, and not a dynamic one")
	}
	if err := fill(&f.Config, root); err != nil {
		return nil, err
	}
	f.addImpliedEntryPoints()
	return f, nil
}

// isTurnedOff reports whether a section above a setting is given as false.
func isTurnedOff(s Setting, all []Setting) bool {
	return slices.ContainsFunc(all, func(section Setting) bool {
		return len(section.Path) < len(s.Path) && strings.EqualFold(section.Value, "false") && s.Within(section.Path...)
	})
}

func isOfVersion1(s Setting) bool {
	return slices.ContainsFunc([]string{"defaultEntryPoints", "consulCatalog", "docker", "marathon", "acme", "frontends"},
		func(root string) bool { return s.Within(root) })
}

// nodeAt returns the node at a path, and adds those that are missing. Flags that differ in case name the same entry point,
// which the keys of a file do not.
func nodeAt(node *parser.Node, path []string, foldNames bool) *parser.Node {
	for _, name := range path {
		i := slices.IndexFunc(node.Children, func(child *parser.Node) bool {
			return child.Name == name || foldNames && strings.EqualFold(child.Name, name)
		})
		if i < 0 {
			i, node.Children = len(node.Children), append(node.Children, &parser.Node{Name: name})
		}
		node = node.Children[i]
	}
	return node
}

var byLabelTags = parser.MetadataOpts{TagName: parser.TagLabel}

func fill(c *Config, root *parser.Node) error {
	if err := parser.AddMetadata(c, root, byLabelTags); err != nil {
		return err
	}
	return parser.Fill(c, root, parser.FillerOpts{})
}

// fieldOf returns a node with the kind and the tag of the field at a path of [Config], or nil if there is none.
func fieldOf(path []string) *parser.Node {
	root := &parser.Node{}
	field := nodeAt(root, path, false)
	if parser.AddMetadata(&Config{}, root, byLabelTags) != nil {
		return nil
	}
	return field
}

// isSection reports whether a field holds options. So does each item of a map or a list, which has no field's name.
func isSection(field *parser.Node) bool {
	return field != nil && (field.Tag.Get(parser.TagLabel) == parser.TagLabelAllowEmpty || field.FieldName == "")
}

// sectionOf returns the longest start of a path that is a section of [Config].
func sectionOf(path []string) []string {
	for len(path) > 0 && !isSection(fieldOf(path)) {
		path = path[:len(path)-1]
	}
	return path
}

// checkValue decodes a setting by itself, since the decoder's own errors name no option.
func checkValue(s Setting, field *parser.Node) error {
	root := &parser.Node{}
	nodeAt(root, s.Path, false).Value = s.Value
	switch {
	case isSection(field) && !slices.Contains([]string{"", "true", "false"}, strings.ToLower(s.Value)):
		return errors.New("it is a section, and takes no value but true or false")
	case strings.Contains(s.Value, "{{") && field.Tag.Get("secret") == "" && field.Tag.Get("template") == "":
		return errors.New("its value is a template: import the file that Traefik gets, with its templates filled in")
	case fill(&Config{}, root) == nil:
		return nil
	case field.Kind == reflect.Bool:
		return errors.New("want true or false")
	}
	return errors.New("want a number, or for a time a duration such as 30s")
}

var (
	// envAction matches the action by which a template of a Nomad job reads a variable.
	envAction = regexp.MustCompile(`\{\{-?\s*env\s+["` + "`" + `]([^"` + "`" + `]+)["` + "`" + `]\s*-?\}\}`)
	// variable matches ${NAME}, ${NAME:-DEFAULT}, ${NAME:?MESSAGE} and $NAME, and $$, which Compose and HCL read as one $.
	variable = regexp.MustCompile(`\$\$|\$\{([\w.-]*\w)(?::-([^}]*)|:?\?[^}]*)?\}|\$([A-Z][A-Z0-9]*(?:_\w+)?)\b`)
)

// fillVariables replaces the variables in a value, and adds the names of those that have no value to a list.
func fillVariables(value string, unset *[]string) string {
	return variable.ReplaceAllStringFunc(value, func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		name, fallback := parts[1]+parts[3], parts[2]
		switch filled := os.Getenv(name); {
		case name == "":
			return "$"
		case filled != "":
			return filled
		case !strings.Contains(reference, ":-"):
			*unset = lists.AppendNew(*unset, name)
		}
		return fallback
	})
}

// Secret is a token, a password or a key, as it was written.
type Secret string

var reference = regexp.MustCompile(`\$\{|\{\{|^\$\w+$`)

// IsReference reports whether the text is a variable or a template that stands for the secret. Those are not filled in, as
// whoever wrote one meant to keep the secret out of files.
func (s Secret) IsReference() bool { return reference.MatchString(string(s)) }
