package config

import (
	"cmp"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
)

// setting is a field of [Config], at any depth, together with what its tags declare.
type setting struct {
	reflect.StructField
	// key is its place in the file, such as consul.address. An embedded struct has its parent's.
	key string
	// flag is empty if it has none.
	flag   string
	groups Group
	// parent is the section or the list that it is in, and children are the fields of its own struct.
	parent   *setting
	children []*setting
}

// root stands for the whole of Config. settings lists all that is below it, in the order of the fields.
var (
	root     = &setting{StructField: reflect.StructField{Type: reflect.TypeFor[Config]()}}
	settings = root.declare()
)

// declare reads the tags of the fields within s, and returns a setting for each, at any depth.
func (s *setting) declare() (all []*setting) {
	section := s.Type
	for section.Kind() == reflect.Slice || section.Kind() == reflect.Pointer {
		section = section.Elem()
	}
	if section.Kind() != reflect.Struct {
		return nil
	}
	for field := range section.Fields() {
		if field.Tag == "" && !field.Anonymous {
			continue
		}
		child := &setting{StructField: field, parent: s}
		child.key = strings.Trim(s.key+"."+field.Tag.Get("yaml"), ".")
		child.flag, _, _ = strings.Cut(field.Tag.Get("flag"), ",")
		for name := range strings.SplitSeq(field.Tag.Get("for"), ",") {
			child.groups |= groupsByTag[name]
		}
		child.groups = cmp.Or(child.groups, s.groups)
		s.children = append(s.children, child)
		all = append(append(all, child), child.declare()...)
	}
	return all
}

// fields returns the setting's field in c. A setting within a list has one in each item.
func (s *setting) fields(c *Config) (fields []reflect.Value) {
	if s.parent == nil {
		return []reflect.Value{reflect.ValueOf(c).Elem()}
	}
	for _, section := range s.parent.values(c) {
		fields = append(fields, section.FieldByIndex(s.Index))
	}
	return fields
}

// values is like fields, but gives the items of a list one by one, and what a pointer points to.
func (s *setting) values(c *Config) (values []reflect.Value) {
	for _, field := range s.fields(c) {
		field = reflect.Indirect(field)
		switch field.Kind() {
		case reflect.Invalid: // The pointer is nil.
		case reflect.Slice:
			for i := range field.Len() {
				values = append(values, field.Index(i))
			}
		default:
			values = append(values, field)
		}
	}
	return values
}

// pathResolvers has, for each value of the "path" tag, the function that makes such a value start at a folder.
var pathResolvers = map[string]func(folder, value string) string{
	// The whole value is a path.
	"yes": inFolder,
	// The value is a path, or else the word none.
	"or-none": func(folder, value string) string {
		if value == NoStateDir {
			return value
		}
		return inFolder(folder, value)
	},
	// The value names a source, perhaps as file:PATH.
	"source": func(folder, value string) string {
		if path, isFile := strings.CutPrefix(value, FileSourcePrefix); isFile {
			return FileSourcePrefix + inFolder(folder, path)
		}
		return value
	},
	// The value is a netaddr.Address. An abstract socket has no place in the file system.
	"socket": func(folder, socket string) string {
		if strings.HasPrefix(socket, "@") {
			return socket
		}
		return inFolder(folder, socket)
	},
	// The value is a program. A bare name is for PATH to find, so a path must not be cleaned into one.
	"program": func(folder, value string) string {
		if !strings.ContainsRune(value, filepath.Separator) {
			return value
		}
		path := inFolder(folder, value)
		if !strings.ContainsRune(path, filepath.Separator) {
			return "./" + path
		}
		return path
	},
	// The value looks like a path, but is not one on this machine.
	"no": func(_, value string) string { return value },
}

func inFolder(folder, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}

// resolvePaths makes the relative paths of a file start at its folder, so that it means the same from wherever it is used.
func (c *Config) resolvePaths(folder string) {
	for _, s := range settings {
		resolve := pathResolvers[s.Tag.Get("path")]
		if resolve == nil {
			continue
		}
		for _, value := range s.values(c) {
			if value.Kind() == reflect.Struct {
				value = value.FieldByName("Socket")
			}
			value.SetString(resolve(folder, value.String()))
		}
	}
}

// NeedRestart returns, sorted, the keys that differ between two configurations and that only a
// start takes in, and how severe it is to run on without them. It goes by each key's "reload" tag:
//
//	live    a reload applies it.
//	ignore  a running server has no use for it.
//	warn    it needs a restart, but bears neither on where traffic goes nor on who has access.
//
// Any other key needs a restart, and is an error until then. A tag on a section covers all of its keys.
func NeedRestart(started, next *Config) (keys []string, severity catalog.Severity) {
	severity = catalog.SeverityWarning
	for _, s := range root.changed(started.withDefaults(), next.withDefaults()) {
		switch s.Tag.Get("reload") {
		case "live", "ignore":
		case "warn":
			keys = append(keys, s.key)
		default:
			keys, severity = append(keys, s.key), catalog.SeverityError
		}
	}
	if len(started.Marathon.URLs) > 0 && started.ForceHost() != next.ForceHost() {
		keys, severity = append(keys, "address_mode (for Marathon's tasks)"), catalog.SeverityError
	}
	slices.Sort(keys)
	return keys, severity
}

// changed returns the settings at or below s that differ. A section counts as one, unless its keys have reload tags of their own.
func (s *setting) changed(before, after *Config) (changed []*setting) {
	if s.parent == nil || s.Anonymous || s.Type.Kind() == reflect.Struct && s.hasReloadTagWithin() {
		for _, child := range s.children {
			changed = append(changed, child.changed(before, after)...)
		}
		return changed
	}
	same := func(a, b reflect.Value) bool { return reflect.DeepEqual(a.Interface(), b.Interface()) }
	if s.Tag.Get("yaml") == "" || slices.EqualFunc(s.values(before), s.values(after), same) {
		return nil
	}
	return []*setting{s}
}

func (s *setting) hasReloadTagWithin() bool {
	return slices.ContainsFunc(s.children, func(child *setting) bool { return child.Tag.Get("reload") != "" || child.hasReloadTagWithin() })
}

// withDefaults returns a copy in which leaving out these keys is the same as spelling out their defaults.
func (c *Config) withDefaults() *Config {
	filled := *c
	filled.Streams = c.Streams.WithDefaults()
	filled.LogFormat = cmp.Or(c.LogFormat, "text")
	return &filled
}
