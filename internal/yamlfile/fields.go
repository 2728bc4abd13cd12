package yamlfile

import "reflect"

// Inline is a field that stands for keys which other packages declare. They are read as if they were fields of its struct.
type Inline interface {
	// Fields lists the keys, each with a name, a type and a yaml tag. It is called on a zero value.
	Fields() []reflect.StructField
	// Field returns the variable for one of them, by its name.
	Field(name string) reflect.Value
}

// Fields lists a struct's fields, those of the structs that it embeds, and in place of an [Inline] field its keys.
func Fields(structure reflect.Type) (fields []reflect.StructField) {
	for _, field := range reflect.VisibleFields(structure) {
		inline, isInline := reflect.TypeAssert[Inline](reflect.New(field.Type))
		if !isInline {
			fields = append(fields, field)
			continue
		}
		for _, key := range inline.Fields() {
			key.Index = field.Index
			fields = append(fields, key)
		}
	}
	return fields
}

// FieldOf returns the variable for one of a struct's [Fields].
func FieldOf(structure reflect.Value, field reflect.StructField) reflect.Value {
	value := structure.FieldByIndex(field.Index)
	if inline, isInline := reflect.TypeAssert[Inline](value.Addr()); isInline {
		return inline.Field(field.Name)
	}
	return value
}
