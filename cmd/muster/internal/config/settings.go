package config

import (
	"cmp"
	"reflect"
	"strings"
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
